"""One algorithm in training, with its evaluations and its policy files."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from zoo_core.api import EnvSource, Policy, Report, RunError, Trainer
from zoo_core.api.seeding import derive_seed
from zoo_core.envs.batched.mixed import Clock, MixedSource
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.inference.evaluation import MOST_COPIES, Evaluation, Evaluator, joined
from zoo_core.inference.players import SelfPlay
from zoo_core.registry import references
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import save_policy
from zoo_core.training.allocator import keep_freed_memory
from zoo_core.training.context import RunContext
from zoo_core.training.monitoring.metrics import Tally
from zoo_core.training.planning.plan import Plan


class Training(Protocol):
    """What the outer loop drives: one learner, or a league of them."""

    @property
    def total_steps(self) -> int: ...

    @property
    def spent(self) -> bool: ...

    def step(self, tally: Tally) -> Report: ...

    def evaluate(self) -> Evaluation: ...

    def save_best(self, folder: RunFolder, steps: int) -> None:
        """Keep whatever has just had its best evaluation."""

    def save_latest(self, folder: RunFolder, steps: int) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class Learner:
    def __init__(
        self,
        bodies: Mapping[str, Plan],
        closing: contextlib.ExitStack,
        initial_weights: Mapping[str, Any] | None = None,
        name: str = "",
        clocks: Sequence[Clock] = (),
    ) -> None:
        """`bodies` has a plan for each environment. On its own, a learner has no name and no clocks."""
        self.name, self.bodies, self.plan = name, bodies, next(iter(bodies.values()))
        settings = self.plan.settings
        if self.plan.source.spaces.observation.has_images:
            keep_freed_memory()
        plays_itself = any(plan.source.plays_itself for plan in bodies.values())
        self._self_play = SelfPlay(self.plan) if plays_itself else None
        sources = [self._with_rival(plan.source) for plan in bodies.values()]
        envs: EnvSource = MixedSource(sources, clocks) if clocks else sources[0]
        self.context = RunContext(self.plan, initial_weights, envs)
        closing.callback(self.context.close)
        self._evaluators = {}
        for env, plan in bodies.items() if settings.eval_every else ():
            source = plan.source.for_evaluation(plan.settings.eval_env_args)
            copies, seed = min(settings.eval_episodes or 1, MOST_COPIES), derive_seed(settings.seed, "evaluation")
            self._evaluators[env] = Evaluator(source, self.context.accel, seed, copies, settings.eval_max_steps or 1)
            closing.callback(self._evaluators[env].close)
        self.trainer: Trainer = references.load(self.plan.algorithm.spec.trainer)(self.plan.config, self.context)
        closing.callback(self.trainer.close)
        self._best_return: float | None = None
        self._new_best: Policy | None = None

    @property
    def total_steps(self) -> int:
        return self.context.total_steps

    @property
    def spent(self) -> bool:
        return self.context.steps >= self.context.total_steps

    def step(self, tally: Tally) -> Report:
        context = self.context
        if self._self_play is not None:
            self._self_play.choose_rival(self.trainer.policy(), context.steps, context.total_steps)
        report = self.trainer.step()
        if report.env_steps <= 0:
            raise RunError(f"{self.plan.algorithm.spec.name} reported a step() with no environment steps. Count them.")
        context.steps += int(report.env_steps)
        tally.add(report, self.name)
        return report

    def evaluate(self) -> Evaluation:
        policy, episodes = self.trainer.policy(), self.plan.settings.eval_episodes or 1
        results = {env: evaluator.run(policy, episodes) for env, evaluator in self._evaluators.items()}
        evaluation = joined(results)
        if self._best_return is None or evaluation.mean_return >= self._best_return:
            self._best_return, self._new_best = evaluation.mean_return, policy
        return evaluation

    def save_best(self, folder: RunFolder, steps: int) -> None:
        if self._new_best is not None:
            save_policy(folder.best_of(self.name), self._new_best, self.bodies, steps)
            self._new_best = None

    def save_latest(self, folder: RunFolder, steps: int) -> None:
        save_policy(folder.policy_of(self.name), self.trainer.policy(), self.bodies, steps)

    def state_dict(self) -> dict[str, Any]:
        state = {"trainer": self.trainer.state_dict(), "steps": self.context.steps, "best_return": self._best_return}
        return state | ({} if self._self_play is None else {"self_play": self._self_play.state_dict()})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.context.steps, self._best_return = state["steps"], state["best_return"]
        self.trainer.load_state_dict(state["trainer"])
        if self._self_play is not None:
            self._self_play.load_state_dict(state["self_play"])

    def _with_rival(self, source: Source) -> Source:
        if self._self_play is None or not isinstance(source, WorldSource):
            return source
        return dataclasses.replace(source, rival=self._self_play.rival)
