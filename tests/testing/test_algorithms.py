"""The scaffold passes every check; with one fault put in, it fails the check that is meant for that fault."""

import dataclasses
import json

import pytest

from zoo_core.api import Observer, Trainer
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.testing import CheckFailed, cases
from zoo_core.testing.case import run_in_order

SHORT = ("presets.toml", "steps = 20_000", "steps = 8_000")
COLLECTED = "        self.network.normalizer.update("
BUILT = "        self.value = "
POLICY = '"zoo_core.nets:ActorCritic"'


def after_collecting(line):
    return "trainer.py", COLLECTED, f"        {line}\n{COLLECTED}"


def in_init(line):
    return "trainer.py", BUILT, f"        {line}\n{BUILT}"


def with_policy(body):
    """A policy whose forward() is `body`, which can call `act`."""
    source = (
        "import torch\nfrom zoo_core.nets import ActorCritic\n\nclass Faulty(ActorCritic):\n    shift = 0.0\n"
        f"    def forward(self, observations, masks, state, noise):\n        act = super().forward\n        {body}\n\n"
    )
    return [
        ("trainer.py", "class Algorithm(", f"{source}class Algorithm("),
        ("manifest.py", POLICY, '__package__ + ".trainer:Faulty"'),
    ]


FAULTS = {
    "heavy manifest": ("manifest", "imports numpy", [("manifest.py", "API_VERSION", "import numpy\nAPI_VERSION")]),
    "misspelt target": ("targets", "Did you mean 'Algorithm'", [("manifest.py", ":Algorithm", ":Algoritm")]),
    "wrong base": ("targets", "zoo_core.api.Policy", [("manifest.py", POLICY, '"torch.nn:Linear"')]),
    "bad preset": ("config", "gamma=1.98", [("presets.toml", "0.98", "1.98")]),
    "setting that drifts": (
        "config",
        "num_envs=8 came back as 16",
        [
            ("config.py", "import Field", "import AfterValidator, Field\nfrom typing import Annotated"),
            ("config.py", "int = Field(8,", "Annotated[int, AfterValidator(lambda n: 2 * n)] = Field(8,"),
        ],
    ),
    "steps of one copy": (
        "step-counts",
        "add up to 304 steps, and the environments took 2,432",
        [("trainer.py", "=rollout.env_steps", "=config.rollout_steps")],
    ),
    "episodes dropped": ("step-counts", "The reports hold 0", [("trainer.py", "=rollout.episodes", "=()")]),
    "index from -1": (
        "spaces",
        "zero-based",
        with_policy("return act(observations, masks, state, noise)[0] - 1, state"),
    ),
    "live snapshot": ("snapshots", "shares memory", [in_init("self.policy = lambda: self.network")]),
    "attribute that is not saved": (
        "snapshots",
        "neither a parameter nor a buffer",
        [
            *with_policy("return act(observations * (1 + self.shift), masks, state, noise)"),
            in_init("self.network.shift = -2.0"),
        ],
    ),
    "unseeded generator": (
        "seeds",
        "context.rng",
        [after_collecting("rollout.rewards += np.random.default_rng().random()")],
    ),
    "optimiser left out": ("resume", "such as 'optimizer'", [("trainer.py", '"optimizer", ', "")]),
    "collector left out": ("resume", "such as 'collector'", [("trainer.py", ', "collector"', "")]),
    "inactive rows in the loss": ("inactive-rows", "counts every row", [("trainer.py", "losses * active", "losses")]),
    "inactive rows in the normaliser": (
        "inactive-rows",
        "normalizer",
        [("trainer.py", "rollout.observations[rollout.active]", "flat(rollout.observations)")],
    ),
    "copies for each worker": (
        "workers",
        "one worker and two",
        [("trainer.py", "config.num_envs", "config.num_envs * context.workers")],
    ),
    "environments left open": ("clean-up", "2 environments", [in_init("self.extra = context.envs.open([8, 9])")]),
    "flipped sign": ("bandit", "wrong sign", [("trainer.py", "-distribution.log_prob", "distribution.log_prob")]),
    "no update": (
        "bandit",
        "never reaches",
        [("trainer.py", "linear_schedule(config.learning_rate,", "linear_schedule(0,")],
    ),
    "blind": ("contextual-bandit", "ignores its input", [after_collecting("rollout.observations[:] = 0")]),
    "no credit": ("delayed-reward", "flow back", [("trainer.py", "config.gamma,", "0.0,")]),
    "ending ignored": ("episode-boundary", "leaks", [after_collecting("rollout.terminated[:] = False")]),
    "truncation as termination": (
        "time-limit",
        "Truncation is taken as termination",
        [after_collecting("rollout.terminated |= rollout.truncated")],
    ),
    "actions scaled twice": (
        "continuous-target",
        "scaled twice",
        with_policy("actions, state = act(observations, masks, state, noise); return actions.abs(), state"),
    ),
    "squashed actions that are claimed to be unbounded": (
        "unbounded-actions",
        "unbounded_actions=False",
        with_policy("actions, state = act(observations, masks, state, noise); return actions.tanh(), state"),
    ),
    "memory that is only claimed": (
        "memory",
        "recurrent state",
        [
            ("manifest.py", "masks=True", "masks=True, recurrence=True"),
            ("config.py", "Literal[False]", "bool"),
            *with_policy("return act(observations, masks, state * 0, noise)"),
        ],
    ),
    "masks ignored": ("masks", "under the mask", with_policy("return act(observations, None, state, noise)")),
}


def named(piece, name, **options):
    return next(case for case in cases(piece, **options) if case.name == name)


def failures(piece, **options):
    return [result for result in run_in_order(cases(piece, **options)) if result.status != "passed"]


@pytest.mark.slow
def test_the_scaffold_passes_within_the_budget_that_its_faulty_twins_get(install):
    assert failures(install(SHORT)) == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_its_own_check(install, fault):
    check, words, edits = FAULTS[fault]
    with pytest.raises(CheckFailed, match=r"(?s)Rule: .+\nSeen: .+\nLikely cause: .+") as failure:
        named(install(SHORT, *edits), check).run()
    assert words in str(failure.value)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["flipped sign", "truncation as termination", "optimiser left out"])
def test_a_fault_fails_no_other_check(install, zoo, fault):
    check, _, edits = FAULTS[fault]
    result = zoo("check", install(SHORT, *edits), "--json")
    assert result.exit_code == 1
    assert [each["name"] for each in json.loads(result.stdout)["checks"] if each["status"] == "failed"] == [check]


def test_the_checks_follow_from_what_is_declared():
    names = {name: {case.name for case in cases(name)} for name in ("ppo", "dqn", "sac")}
    assert names["ppo"] - names["dqn"] == {"continuous-target", "unbounded-actions", "memory"}
    assert names["ppo"] - names["sac"] == {"unbounded-actions", "memory"}


@pytest.mark.slow
@pytest.mark.parametrize("name", [entry.spec.name for entry in installed().entries("algorithm")])
def test_every_built_in_passes(name):
    assert failures(name) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "dqn", "td3"])
@pytest.mark.parametrize("check", ["time-limit", "episode-boundary"])
def test_the_probes_catch_wrong_endings_in_other_families(name, check):
    spec = installed().find("algorithm", name).spec

    def build(config, context) -> Trainer:
        context.total_steps = 8000
        trainer = references.load(spec.trainer)(config, context)
        collect = trainer.collector.collect

        def confused(steps):
            rollout = collect(steps)
            ended = rollout.terminated | rollout.truncated
            rollout.terminated[:], rollout.truncated[:] = (ended, False) if check == "time-limit" else (False, ended)
            return rollout

        trainer.collector.collect = confused
        return trainer

    with pytest.raises(CheckFailed, match="the policy's returns"):
        named(dataclasses.replace(spec, trainer=build), check).run()


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        ({"record": lambda self, metrics: None}, r"Write record\(self, step, metrics\)"),
        ({"start": lambda self: None}, r"Write start\(self, run\)"),
        ({"__init__": lambda self, path: None}, "no arguments"),
    ],
)
def test_an_observer_with_a_wrong_signature_fails(methods, words):
    with pytest.raises(CheckFailed, match=words):
        named(type("Faulty", (Observer,), methods), "signatures").run()


def test_an_observer_may_name_its_arguments_as_it_likes():
    methods = {"record": lambda self, *args: None, "checkpoint": staticmethod(lambda at, extra=0: None)}
    sound = type("Sound", (Observer,), methods)
    assert failures(sound) == failures(sound()) == []
