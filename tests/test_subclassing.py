"""Pins what docs/subclassing.md offers. Entries may be added, and never changed or removed."""

import inspect
import re
from pathlib import Path

import pytest

from tiny_runs import TINY, lines_of, spec_of, trained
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
    env = "Pendulum-v1" if algorithm == "sac" else "CartPole-v1"
    trainer = trained(algorithm, env, tmp_path, 160, trainer=subclass, accel=False, executor="inline")
    assert [call_of(getattr(base, name)) for name in names] == calls
    assert called == set(names)
    assert {"config", "context", "network", *attributes.split()} <= vars(trainer).keys()
    assert [name for name in (*attributes.split(), *calls) if f"`{name}`" not in DOCS] == []


@pytest.mark.parametrize(("algorithm", "env"), [("dqn", "CartPole-v1"), ("sac", "Pendulum-v1")])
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
    exec(re.search(r"```python\n(.*?)```", DOCS, re.DOTALL)[1], example)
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
