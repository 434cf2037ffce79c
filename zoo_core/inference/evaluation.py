"""Plays whole episodes with a fixed policy, on environments of their own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import EnvSource, Episode, Policy, RunError
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.display import html_table
from zoo_core.experience.acting.actor import Actor
from zoo_core.experience.acting.bound_steps import StepsItself
from zoo_core.inference.trajectories import Trajectory

MOST_COPIES = 5
_STEPS_A_CALL = 128


@dataclass(frozen=True)
class Evaluation:
    """The episodes that a policy has played, as `evaluate` returns them."""

    episodes: tuple[Episode, ...]
    """The return, the length and the logged `info` values of each episode."""
    capped: int
    """How many episodes were cut off at the limit on their steps."""
    parts: Mapping[str, "Evaluation"] = field(default_factory=dict)
    """For a run with several agents, the evaluation of each agent. Its own parts are those of its environments."""
    trajectories: tuple[Trajectory, ...] = ()
    """Every step of each episode, if `evaluate` was called with `trajectories=True`."""

    def by_path(self, path: str = "") -> Iterator[tuple[str, "Evaluation"]]:
        """Yield this evaluation under the name "", and then its parts under `AGENT` and `AGENT/ENV`."""
        yield path, self
        for name, part in self.parts.items():
            yield from part.by_path(f"{path}/{name}" if path else name)

    @property
    def returns(self) -> list[float]:
        """The return of each episode, before any preprocessing of rewards."""
        return [episode.score for episode in self.episodes]

    @property
    def lengths(self) -> list[int]:
        """The number of steps in each episode."""
        return [episode.length for episode in self.episodes]

    @property
    def mean_return(self) -> float:
        """The mean of the returns. If there are parts, each counts equally however many episodes it has."""
        return float(np.mean([part.mean_return for part in self.parts.values()] or self.returns))

    def _repr_html_(self) -> str:
        rows = {
            "Mean return": self.mean_return,
            "Lowest to highest": f"{min(self.returns):,.6g} to {max(self.returns):,.6g}",
            "Mean length": float(np.mean(self.lengths)),
            "Episodes": len(self.episodes),
            "Stopped at the step cap": self.capped or None,
        }
        for key in sorted({key for episode in self.episodes for key in episode.info}):
            rows[f"info/{key}"] = float(np.mean([each.info[key] for each in self.episodes if key in each.info]))
        parts = {f"Mean return of {path}": part.mean_return for path, part in self.by_path() if path}
        return html_table("Evaluation", rows | parts)


def joined(parts: Mapping[str, Evaluation]) -> Evaluation:
    """A lone part with no name stands for the whole."""
    if "" in parts:
        return parts[""]
    episodes = tuple(episode for part in parts.values() for episode in part.episodes)
    trajectories = tuple(trajectory for part in parts.values() for trajectory in part.trajectories)
    return Evaluation(episodes, sum(part.capped for part in parts.values()), parts, trajectories)


class Evaluator:
    """Always plays the same seeded episodes, and leaves the global random state as it found it."""

    def __init__(self, source: EnvSource, accel: Accelerator, seed: int, copies: int, max_steps: int) -> None:
        with separate_globals(seed):
            self.env = source.open(range(copies), native=False)
        self._accel, self._seed, self._max_steps = accel, seed, max_steps
        self._policy: Policy | None = None

    def run(
        self,
        policy: Policy,
        episodes: int,
        deterministic: bool = True,
        each_step: Callable[[], object] | None = None,
    ) -> Evaluation:
        if self._policy is None:
            self._policy, self._act = policy.eval(), self._accel.function(policy)
            self._actor = Actor(self.env, policy, self._accel)
        else:
            self._policy.load_state_dict(policy.state_dict())  # in place, so that the trace is used again
        options = policy.evaluation_options()
        count, rng = max(episodes, len(options)), np.random.default_rng(self._seed)
        finished: list[Episode] = []
        capped = 0
        with separate_globals(self._seed):
            for first in range(0, count, self.env.copies):
                numbers = range(first, min(first + self.env.copies, count))
                seeds = [derive_seed(self._seed, number) for number in numbers]
                self.env.play(seeds, [options[number % len(options)] for number in numbers] if options else None)
                if deterministic and each_step is None and isinstance(self.env, StepsItself):
                    played = self._play_in_machine_code()
                else:
                    played = self._play_out(policy, None if deterministic else rng, each_step or (lambda: None))
                unfinished = self.env.abandon()
                finished += sorted(played + unfinished, key=lambda episode: episode.row)
                capped += len(unfinished)
        if not finished:
            raise RunError(f"In {count} episodes of evaluation the policy never had to act. Raise --eval-episodes.")
        return Evaluation(tuple(finished), capped)

    def close(self) -> None:
        with separate_globals(self._seed):
            self.env.close()

    def _play_in_machine_code(self) -> list[Episode]:
        played, left = [], self._max_steps
        self._actor.state.fill(0)
        while left and self.env.active.any():
            rollout, taken = self._actor.play(_STEPS_A_CALL, None, left)
            played += rollout.episodes
            left -= taken
        return played

    def _play_out(
        self, policy: Policy, rng: np.random.Generator | None, each_step: Callable[[], object]
    ) -> list[Episode]:
        env, played = self.env, []
        state = np.zeros((env.rows, policy.state_size), np.float32)
        for _ in range(self._max_steps):
            if not env.active.any():
                break
            each_step()
            noise = None if rng is None else policy.draw_noise(rng, 1, env.rows)[0]
            actions, state = self._act(env.observations, env.masks, state, noise)
            ended = env.step(actions)
            if state.size:
                state[env.resets | ~env.active] = 0
            played += ended
        return played
