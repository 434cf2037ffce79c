"""The slips in a hand-written PettingZoo game that would otherwise hang it, or lose its rewards in silence."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from zoo_core.envs.result_checks import Misfit

_FIELDS = ("observations", "rewards", "terminations", "truncations", "infos")


def check_parallel(result: Any, known: Mapping[Hashable, Any], possible: Sequence[Hashable]) -> None:
    """What `step` of a parallel game gave. `known` has the agents that acted and those that are alive."""
    if not (isinstance(result, tuple | list) and len(result) == len(_FIELDS)):
        given = f"{len(result)} values" if isinstance(result, tuple) else f"a {type(result).__name__}"
        raise Misfit(f"{given} from step()", f"Return ({', '.join(_FIELDS)}), each a dict by agent.")
    for field, by_agent in zip(_FIELDS, result, strict=True):
        if not isinstance(by_agent, Mapping):
            raise Misfit(f"a {type(by_agent).__name__} for `{field}`", "Return a dict with an entry for each agent.")
        if field in ("observations", "infos") or by_agent.keys() <= known.keys():
            continue
        # An entry that is left out counts as 0 or False, so one under a wrong key would be lost.
        for key in by_agent.keys() - known.keys() - set(possible):
            ends_all = key == "__all__" and (not by_agent[key] or all(by_agent.get(name) for name in known))
            if not ends_all and (key == "__all__" or not known.keys() <= by_agent.keys()):
                raise Misfit(f"`{field}` for {key!r}, which is none of its agents", "Use the ids in `agents` as keys.")


class TurnLedger:
    """Follows a turn-based game's `rewards`, to check the sum that `last()` hands each agent."""

    def __init__(self) -> None:
        self._owed: dict[Hashable, float] = {}
        self._last_paid: dict[Hashable, float] = {}
        self._present: set[Hashable] = set()
        self._accumulates = self._clears = False

    def begin(self, game: Any) -> None:
        if getattr(game, "agent_selection", None) is None:
            raise Misfit("no `agent_selection` after reset()", "Set it there to the agent that moves first.")
        self._owed, self._last_paid, self._present = {}, {}, set()

    def resume(self, game: Any) -> None:
        """After the game has loaded a snapshot. What each agent is owed is then unknown, which NaN stands for."""
        self._owed, self._last_paid, self._present = dict.fromkeys(game.agents, math.nan), {}, set(game.agents)

    def after_move(self, game: Any) -> None:
        if gone := self._present.difference(game.agents):
            raise Misfit(
                f"{min(map(repr, gone))} no last turn: it left `agents` before it was shown its reward and its ending",
                "Set its flag in `terminations`, and leave removing it to _was_dead_step(action).",
            )
        if not self._clears:
            for name, reward in (getattr(game, "rewards", None) or {}).items():
                if isinstance(reward, int | float) or getattr(reward, "shape", None) == ():
                    self._owed[name] = self._owed.get(name, 0.0) + float(reward)

    def take_turn(self, game: Any) -> tuple[Hashable, Any]:
        """Whose turn it is, and what `last()` gives."""
        self._present = set(game.agents)
        if (name := game.agent_selection) not in self._present:
            raise Misfit(f"the turn to {name!r}, which is not in `agents`", "Set `agent_selection` to a living agent.")
        try:
            return name, game.last()
        except (KeyError, AttributeError) as error:
            for field in ("terminations", "truncations", "infos", "_cumulative_rewards"):
                if name not in getattr(game.unwrapped, field, ()):
                    raise Misfit(f"no entry for {name!r} in `{field}`", "Give each agent one in reset().") from error
            raise

    def check_reward(self, name: Hashable, paid: float) -> None:
        if self._clears:
            return
        owed, before = self._owed.pop(name, 0.0), self._last_paid.get(name, 0.0)
        if abs(owed) > 1e-12 and not paid and not self._accumulates:
            raise Misfit(
                f"{name!r} a reward of 0 from last(), though `rewards` gave it {owed:g}",
                "End step() with self._accumulate_rewards().",
            )
        agrees = math.isclose(paid, owed, rel_tol=1e-6, abs_tol=1e-12)
        if before and not agrees and math.isclose(paid, before + owed, rel_tol=1e-6):
            raise Misfit(
                f"{name!r} its earlier reward of {before:g} again",
                "Begin step() with self._cumulative_rewards[agent] = 0.",
            )
        self._accumulates |= bool(paid)
        self._clears = bool(before) and agrees
        self._last_paid[name] = paid if agrees else 0.0  # a game that keeps the sums by hand is not judged

    def after_dead_step(self, game: Any, name: Hashable) -> None:
        if name in game.agents:
            raise Misfit(
                f"the finished agent {name!r} another turn",
                "Begin step() with: if self.terminations[agent] or self.truncations[agent]: "
                "return self._was_dead_step(action)",
            )
        self._present.discard(name)
