import contextlib

import pytest

from zoo_core.registry import references
from zoo_core.settings.run import RunSettings
from zoo_core.training.context import RunContext
from zoo_core.training.planning.run import plan_run


@pytest.fixture
def build():
    """Makes a small trainer outside the training loop, by default in plain PyTorch and with no other process."""
    with contextlib.ExitStack() as closing:

        def build(algorithm, env, config=None, **settings):
            config = {"hidden": [8], "recurrent_size": 4, "num_envs": 2, "rollout_steps": 7, **(config or {})}
            defaults = {"algorithm": algorithm, "env": env, "workers": 1, "executor": "inline", "accel": False}
            plan = plan_run(RunSettings.parse({**defaults, "config": config, **settings})).first_body
            context = closing.enter_context(contextlib.closing(RunContext(plan)))
            return references.load(plan.algorithm.spec.trainer)(plan.config, context)

        yield build
