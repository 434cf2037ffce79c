"""What CUDA and MPS need, as far as it can be tested without them."""

import types

import pytest
import torch
from torch import nn

from zoo_core.api import InputError, NetworkConfig, ObservationLayout, Part
from zoo_core.api.seeding import global_state, separate_globals, set_global_state
from zoo_core.executors.ray import RayExecutor
from zoo_core.nets import Normalizer, Torso
from zoo_core.storage.checkpoints import read_state, write_state

LAYOUT = ObservationLayout((Part("values", (3,)),))


def test_no_float64_moves_to_the_device():
    moved = nn.Sequential(Normalizer(LAYOUT)).to("meta")
    assert {(each.device.type, each.dtype) for each in moved.buffers()} == {
        ("cpu", torch.float64),
        ("meta", torch.float32),
    }


def test_a_gpus_generator_is_saved_and_outlasts_an_evaluation(monkeypatch, tmp_path):
    generator = torch.Generator().manual_seed(1)
    stand_ins = {
        "is_initialized": lambda: True,
        "device_count": lambda: 1,
        "manual_seed_all": generator.manual_seed,
        "get_rng_state": lambda _: generator.get_state(),
        "set_rng_state": lambda state, _: generator.set_state(state),
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, function)
    write_state(tmp_path / "state", global_state())
    with separate_globals(7):
        assert generator.initial_seed() == 7
    first = torch.rand(4, generator=generator)
    assert torch.equal(first, torch.rand(4, generator=torch.Generator().manual_seed(1)))
    set_global_state(read_state(tmp_path / "state"))
    assert torch.equal(first, torch.rand(4, generator=generator))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.dropout = nn.GRU(1, 2, 2, batch_first=True, dropout=0.5), nn.Dropout()

    def forward(self, values):
        return self.dropout(self.gru(values[..., None])[0][:, -1])


def test_an_encoders_rnn_learns_in_training_mode_and_still_drops_nothing():
    torso, values = Torso(LAYOUT, NetworkConfig(encoder=Reader)), torch.ones(64, 3)
    assert (torso.encoder.gru.training, torso.encoder.dropout.training) == (True, False)
    assert torch.equal(torso(values), torso.eval()(values))


@pytest.mark.parametrize(
    ("device", "gpus", "workers", "share"), [("cpu", 2, 4, 0), ("cuda", 2, 1, 1), ("cuda", 2, 5, 0.3333)]
)
def test_ray_workers_share_the_gpus(device, gpus, workers, share):
    executor = RayExecutor()
    executor.ray, executor.device = types.SimpleNamespace(available_resources=lambda: {"GPU": gpus}), device
    assert executor.gpu_share(workers) == share
    executor.ray.available_resources, executor.device = dict, "cuda"
    with pytest.raises(InputError, match="no free GPU"):
        executor.gpu_share(workers)
