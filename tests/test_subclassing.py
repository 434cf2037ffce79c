"""Pins what docs/subclassing.md offers. Entries may be added, and never changed or removed."""

import inspect
import re
from pathlib import Path

import pytest

from tiny_runs import CONTINUOUS_ONLY, OFFLINE, TINY, lines_of, spec_of, trained
from zoo_core.experience import Replay
from zoo_core.registry import references

DOCS = (Path(__file__).parents[1] / "docs" / "subclassing.md").read_text()
PINNED = {
    "ppo": (
        "zoo_pg.trainer:PolicyGradient",
        "optimizer collector reward_scaler rng kl_coefficient fast_gradient fast_assess fast_value fast_diagnose",
        "prepare(rollout) minibatches(batch) scheduled(value, schedule) assess(observations, masks, states, actions) "
        "loss(clip, kl_coefficient, *columns) diagnose(clip, *columns)",
    ),
    "dqn": (
        "zoo_dqn.trainer:DQN",
        "target target_parameters optimizer collector replay fast_gradient updates",
        "epsilon(progress) update(learning_rate)",
    ),
    "sac": (
        "zoo_sac.trainer:SAC",
        "target target_parameters actor_optimizer critic_optimizer collector replay rng width target_entropy "
        "critic_gradient actor_gradient",
        "update() critic_loss(batch, noise) actor_loss(observations, noise, masks=None)",
    ),
    "a2c": ("zoo_a3c.a2c:A2C", "optimizer collector learner", ""),
    "a3c": (
        "zoo_a3c.a3c:A3C",
        "optimizer workers return_moments updates",
        "send_weights() apply(chunk, learning_rate)",
    ),
    "es": (
        "zoo_es.trainer:Evolution",
        "strategy population_rng trial_rng draw_tasks workers",
        "draw_trials() score(population, trials) strategy_class()",
    ),
    "online-es": (
        "zoo_es.online:OnlineEvolution",
        "env noise ledger rng ticks weights tickets returns ages",
        "tick(mean) bury(dead) move(mean)",
    ),
    "impala": (
        "zoo_a3c.impala:IMPALA",
        "optimizer collector reward_scaler",
        "estimate(rollout) loss(targets, advantages, weights, *columns)",
    ),
    "pqn": (
        "zoo_dqn.pqn:PQN",
        "optimizer collector rng fast_gradient",
        "lambda_returns(rollout) update(minibatch, learning_rate) loss(observations, actions, returns, weights)",
    ),
    "td3": (
        "zoo_td3.trainer:TD3",
        "target_actor target_critics actor_optimizer critic_optimizer collector replay rng updates "
        "critic_gradient actor_gradient",
        "update(learning_rate) update_actor(observations, learning_rate) critic_loss(batch, noise) "
        "actor_loss(observations)",
    ),
    "bc": (
        "zoo_offline.bc:BehaviourCloning",
        "optimizer rng data",
        "update(batch, learning_rate) measure(batch) loss(batch)",
    ),
    "iql": (
        "zoo_offline.iql:IQL",
        "optimizer rng data critics target critic_optimizer",
        "update(batch, learning_rate) measure(batch) actor_and_value_loss(batch) critic_loss(batch)",
    ),
}
TRANSITIONS = "observations, actions, returns, discounts, successors, successor_masks, weights"
PINNED |= {
    name: (path, f"{PINNED[parent][1]} {attributes}", f"{PINNED[parent][2]} {methods}")
    for name, parent, path, attributes, methods in [
        ("mappo", "ppo", "zoo_pg.mappo:MAPPO", "critic entropy_weight", ""),
        ("qr-dqn", "dqn", "zoo_dqn.qr_dqn:QRDQN", "", f"loss({TRANSITIONS})"),
        ("rainbow", "dqn", "zoo_dqn.rainbow:Rainbow", "", f"loss(noise, {TRANSITIONS})"),
        ("tqc", "sac", "zoo_sac.tqc:TQC", "", ""),
        ("ddpg", "td3", "zoo_td3.trainer:TD3", "", ""),
    ]
}


def call_of(function):
    names = [str(each.replace(annotation=each.empty)) for each in inspect.signature(function).parameters.values()]
    return f"{function.__name__}({', '.join(names[1:])})"


@pytest.mark.parametrize("algorithm", PINNED)
def test_attributes_are_there_and_every_override_is_called(algorithm, tmp_path):
    path, attributes, methods = PINNED[algorithm]
    base, calls, called = references.load(path), re.findall(r"\w+\(.*?\)", f"step() {methods}"), set()
    assert spec_of(algorithm).trainer == path

    def override(name):
        def method(self, *args):
            called.add(name)
            return getattr(base, name)(self, *args)

        return method

    names = [call.partition("(")[0] for call in calls]
    subclass = type("Subclass", (base,), {name: override(name) for name in names})
    env = "Pendulum-v1" if algorithm in ("sac", *CONTINUOUS_ONLY) else "CartPole-v1"
    steps = 16 if algorithm in OFFLINE else 160
    config = TINY[algorithm] | ({"held_out": 0.25} if algorithm in OFFLINE else {})
    trainer = trained(algorithm, env, tmp_path, steps, config, trainer=subclass, accel=False, executor="inline")
    assert [call_of(getattr(base, name)) for name in names] == calls
    assert called == set(names)
    assert {"config", "context", "network", *attributes.split()} <= vars(trainer).keys()
    assert [name for name in (*attributes.split(), *calls) if f"`{name}`" not in DOCS] == []


def test_the_table_of_classes_gives_those_of_every_algorithm():
    rows = [re.findall(r"`([^`]+)`", row) for row in re.findall(r"(?m)^\| `.*Config` \|$", DOCS)]
    listed = {}
    for row in rows:
        count = len(row) // 2 - 1
        listed |= {name: [*row[count:-count], config] for name, config in zip(row[:count], row[-count:], strict=True)}
    specs = {name: spec_of(name) for name in TINY}
    assert listed == {
        name: [spec.trainer.replace(":", "."), spec.policy.replace(":", "."), spec.config.partition(".config:")[2]]
        for name, spec in specs.items()
    }


@pytest.mark.parametrize(("algorithm", "env"), [("dqn", "CartPole-v1"), ("sac", "Pendulum-v1"), ("td3", "Pendulum-v1")])
def test_a_replaced_attribute_is_the_one_in_use(algorithm, env, tmp_path):
    class OwnReplay(references.load(PINNED[algorithm][0])):
        def __init__(self, config, context):
            super().__init__(config, context)
            self.unused = self.replay
            self.replay = Replay(config, context.spaces, self.collector.rows, context.rng("own"))

    trainer = trained(algorithm, env, tmp_path, 64, trainer=OwnReplay, accel=False)
    assert (trainer.unused.added, trainer.replay.added) == (0, 64)


def test_the_example_in_the_docs_trains_with_its_own_loss(tmp_path):
    example = {}
    exec(re.search(r"```python .*?\n(.*?)```", DOCS, re.DOTALL)[1], example)
    config = TINY["pg"] | {"learning_rate": 0.05}
    plain = trained("ppo", "CartPole-v1", tmp_path / "plain", 64, config, accel=False)
    decayed = trained("ppo", "CartPole-v1", tmp_path / "own", 64, config, trainer=example["spec"].trainer, accel=False)
    assert decayed.optimizer.parameters.values.norm() < plain.optimizer.parameters.values.norm()
    assert [line["train/rounds"] for line in lines_of(tmp_path / "own")] == [1, 2, 3, 4]
    assert decayed.state_dict().keys() == {*plain.state_dict(), "rounds"}


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("zoo_pg.batches", "Batch shuffled_steps shuffled_sequences"),
        ("zoo_pg.losses", "clipped_surrogate adapt_kl_coefficient"),
        ("zoo_pg.trainer", "kl_from_old"),
        ("zoo_dqn.losses", "best_actions q_targets huber"),
        ("zoo_dqn.policy", "QPolicy QNetwork"),
        ("zoo_dqn.trainer", "td_loss"),
        ("zoo_sac.losses", "squashed_sample soft_values temperature_losses"),
        ("zoo_sac.policy", "SquashedPolicy Actor TwinCritics"),
        ("zoo_a3c.learner", "Learner RolloutGradient"),
    ],
)
def test_what_subclasses_import_stays(module, names):
    assert all(callable(references.load(f"{module}:{name}")) for name in names.split())
