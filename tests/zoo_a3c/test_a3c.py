import os

import numpy as np
import pytest
import torch

from actor_critic_worlds import Faulty, Uneven, naive_loss
from zoo_core.api import RunError
from zoo_core.experience import LocalCollector
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning import placement
from zoo_core.training.planning.run import plan_run

RAW = {"normalize_returns": False, "learning_rate": 0.01, "entropy_coefficient": 0.1}


def weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def reference(trainer, workers, turns):
    """One process and PyTorch's own Adam. In each turn a worker's gradient is applied and it computes its next."""
    config, context = trainer.config, trainer.context
    network = trainer.policy()
    optimizer = torch.optim.Adam(network.parameters(), config.learning_rate, eps=1e-5)
    collectors = [
        LocalCollector(context.envs.open([2 * i, 2 * i + 1]), network, context.accel, context.rng(f"worker {i}"))
        for i in range(workers)
    ]

    def play(index):
        rollout = collectors[index].collect(config.rollout_steps)
        gradients = torch.autograd.grad(naive_loss(network, rollout, config), list(network.parameters()))
        return gradients, rollout.observations.reshape(-1, 2)

    chunks = [play(index) for index in range(workers)]
    for index in turns:
        gradients, observations = chunks[index]
        for parameter, gradient in zip(network.parameters(), gradients, strict=True):
            parameter.grad = gradient
        torch.nn.utils.clip_grad_norm_(network.parameters(), config.max_grad_norm)
        optimizer.step()
        network.normalizer.update(observations)
        chunks[index] = play(index)
    return weights(network)


def test_one_worker_equals_a_single_process_reference(build):
    trainer = build("a3c", Uneven, RAW)
    expected = reference(trainer, 1, [0, 0, 0])
    reports = [trainer.step() for _ in range(3)]
    assert trainer.network.state_size > 0
    torch.testing.assert_close(weights(trainer.network), expected, atol=2e-5, rtol=0)
    assert [(r.env_steps, r.updates, r.metrics["staleness"]) for r in reports] == [(14, 1, 0)] * 3


def test_two_workers_both_move_the_weights_with_gradients_that_are_one_update_old(build):
    trainer = build("a3c", Uneven, RAW, workers=2)
    expected = reference(trainer, 2, [0, 1, 0, 1])
    reports = [trainer.step() for _ in range(2)]
    torch.testing.assert_close(weights(trainer.network), expected, atol=2e-5, rtol=0)
    assert [(r.env_steps, r.updates, r.metrics["staleness"]) for r in reports] == [(28, 2, 0.5), (28, 2, 1)]


def test_statistics_are_merged_over_workers(build):
    trainer = build("a3c", Uneven, workers=3, env_args={"centre": 1000})
    steps = sum(trainer.step().env_steps for _ in range(4))
    assert trainer.network.normalizer.statistics[0].tolist() == [steps, steps]
    assert trainer.network.normalizer.shift[0].item() == pytest.approx(1000, abs=0.3)
    assert trainer.network.normalizer.scale[0].item() == pytest.approx(1, abs=0.2)
    assert trainer.return_moments[0] == steps


def test_a_checkpoint_drops_no_gradient_that_is_on_its_way(build):
    plain, saving = (build("a3c", Uneven, workers=3) for _ in range(2))
    for _ in range(3):
        plain.step()
        saving.step()
        saving.state_dict()
    assert torch.equal(weights(saving.network), weights(plain.network))


@pytest.mark.parametrize("workers", [1, 3])
def test_a_checkpoint_of_two_workers_loads_with_another_number(build, workers):
    saved, loaded = build("a3c", Uneven, workers=2), build("a3c", Uneven, workers=workers)
    saved.step()
    state = saved.state_dict()
    loaded.load_state_dict(state)
    assert torch.equal(weights(loaded.network), weights(saved.network))
    np.testing.assert_equal(loaded.state_dict()["workers"][0], state["workers"][0])
    assert loaded.step().updates == workers


@pytest.mark.slow
def test_in_processes_a_stuck_worker_holds_nobody_up_a_dead_one_is_replaced_and_an_error_is_shown(
    build, tmp_path, caplog
):
    env_args = {"folder": str(tmp_path), "driver": os.getpid()}
    trainer = build("a3c", Faulty, {"recurrent": False}, workers=2, executor="process", env_args=env_args)

    def step_until(condition):
        while not condition(report := trainer.step()):
            pass
        return report

    def trigger(fault):
        (tmp_path / "next").write_text(fault)
        (tmp_path / "next").rename(tmp_path / "trigger")

    trigger("wait")
    step_until(lambda _: (tmp_path / "claimed").exists())
    for _ in range(20):
        trainer.step()
    (tmp_path / "claimed").unlink()
    step_until(lambda report: report.metrics["staleness"] >= 20)  # the mean of two, one of them 40 updates old

    trigger("exit")
    step_until(lambda _: "Replacing it" in caplog.text)
    assert len(trainer.state_dict()["workers"]) == 2
    assert trainer.step().env_steps == 28

    trigger("raise")
    with pytest.raises(RunError, match=r"(?s)Worker \d failed.*the simulator broke"):
        step_until(lambda _: False)


@pytest.mark.parametrize(("cores", "workers"), [(1, 1), (4, 2)])
def test_even_a_short_run_is_asynchronous_where_there_are_cores(monkeypatch, cores, workers):
    monkeypatch.setattr(placement, "usable_cores", lambda: cores)
    plan = plan_run(RunSettings.parse({"algorithm": "a3c", "env": Uneven, "steps": 100})).first_body
    assert plan.settings.workers == workers
