from types import SimpleNamespace

import numpy as np
import pytest

from replay_worlds import SCALAR, chain
from zoo_core.experience import OffPolicyConfig, OffPolicyLoop, Replay
from zoo_core.nets import Normalizer


class Counting:
    taken = 0

    def collect(self, steps):
        self.taken += steps
        return chain([0] * steps, start=self.taken - steps)


def loop_at(steps, total_steps, normalizer=None):
    config = OffPolicyConfig(train_every=4, updates_per_train=3, learning_starts=8, buffer_size=64)
    context = SimpleNamespace(steps=steps, total_steps=total_steps, progress=steps / total_steps)
    return OffPolicyLoop(config, context, Counting(), Replay(config, SCALAR, 1, np.random.default_rng(0)), normalizer)


def test_the_updates_that_are_due_come_in_one_call_and_their_metrics_are_averaged():
    loop, calls, progresses = loop_at(32, 64), [], []

    def run_updates(count):
        calls.append((loop.replay.added, count))
        return [{"loss": loop.replay.added}, {"loss": 0, "rare": np.array([1.0, 2.0])}]

    report = loop.run(run_updates, steps=14, before_acting=progresses.append, reducers={"rare": np.max})
    assert calls == [(8, 3), (12, 3), (16, 3)]
    assert progresses == [32 / 64, 36 / 64, 40 / 64, 44 / 64]
    assert (report.env_steps, report.updates) == (16, 9)
    assert report.metrics == {"replay_fill": 0.25, "loss": 6, "rare": 2}


@pytest.mark.parametrize(("left", "taken"), [(5, 8), (4, 4), (0, 4)])
def test_it_stops_at_the_budget_but_always_acts(left, taken):
    assert loop_at(100 - left, 100).run(lambda count: []).env_steps == taken


@pytest.mark.parametrize(("each_rollout", "means"), [(False, [0, 0]), (True, [3.5, 5.5])])
def test_the_normaliser_meets_each_observation_once(each_rollout, means):
    normalizer, seen = Normalizer(SCALAR.observation), []

    def run_updates(count):
        seen.append(normalizer.shift.item())
        return []

    loop_at(0, 12, normalizer).run(run_updates, normalize_each_rollout=each_rollout)
    assert seen == means
    assert normalizer.statistics[:2, 0].tolist() == [12, 5.5]
