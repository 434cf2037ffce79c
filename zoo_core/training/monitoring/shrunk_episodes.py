"""Notices episodes that shrink to one step for good, as they do when `reset` forgets a step counter."""

import collections
import logging
from collections.abc import Iterable

from zoo_core.api import Episode

_LEAST_EARLIER_STEPS = 5
_ENOUGH_EPISODES = 200


class ShrunkEpisodes:
    """A bandit has one-step episodes from the start, and a policy that learns to quit mixes them with longer ones."""

    def __init__(self, whose: str, played: int = 0, watching: bool = True) -> None:
        """`played` steps of a first episode went by before training, which may never see a long one itself."""
        self.found = False
        self._whose, self._watching = whose, watching
        self._earlier_steps: dict[int, int] = collections.defaultdict(lambda: played)
        self._shrunk_rows: set[int] = set()
        self._count = 0

    def add(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            if not self._watching:
                return
            if episode.length > 1:
                self._earlier_steps[episode.row] += episode.length
                self._watching = episode.row not in self._shrunk_rows
            elif self._earlier_steps[episode.row] < _LEAST_EARLIER_STEPS:
                self._watching = False
            else:
                self._shrunk_rows.add(episode.row)
                self._count += 1
                if self._count == _ENOUGH_EPISODES:
                    self._warn()

    def _warn(self) -> None:
        self.found, self._watching = True, False
        logging.getLogger("zoo").warning(
            f"Episodes{self._whose and f' of {self._whose}'} were longer at first, but now every one ends after a "
            "single step. reset() probably forgets part of the state, such as a step counter. `zoo check --env ENV` "
            "finds what carries over."
        )
