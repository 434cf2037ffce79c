import json
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch

from zoo_core.api import InputError, RunError
from zoo_core.storage.checkpoints import Checkpoints, read_state, write_state


def test_every_kind_of_value_comes_back(tmp_path):
    plain = {"a": [1, 2.5, None, "é", True, float("inf")], 7: (2**100, {"tuple": b"\x00\xff"})}
    arrays = [np.arange(6).reshape(2, 3).T, np.zeros((0, 2), bool), np.zeros((3, 0)), np.array(2.5), np.float32(0.1)]
    write_state(tmp_path / "s", {"plain": plain, "arrays": arrays, "tensor": torch.arange(3.0)})
    state = read_state(tmp_path / "s")
    assert state["plain"] == plain
    assert torch.equal(state["tensor"], torch.arange(3.0))
    for found, array in zip(state["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)


def test_an_object_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(RunError, match=r"cannot hold the set at state\.trainer\.seen"):
        write_state(tmp_path / "s", {"trainer": {"seen": {1}}})
    assert not list(tmp_path.iterdir())


def test_a_large_array_is_never_held_twice(tmp_path):
    large = np.arange(8_000_000).reshape(4000, 2000)[:, :1000]
    tracemalloc.start()
    write_state(tmp_path / "s", {"large": large})
    state = read_state(tmp_path / "s")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(state["large"], large)
    assert peak < large.nbytes / 2


def test_no_changed_byte_gives_a_wrong_state(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step in (1, 2):
        checkpoints.save(step, {"step": step, "weights": np.full(3, step)}, keep=2)
    newest = checkpoints.paths()[-1]
    sound, steps = newest.read_bytes(), []
    for position in range(len(sound)):
        newest.write_bytes(sound[:position] + bytes([sound[position] ^ 0x14]) + sound[position + 1 :])
        state = checkpoints.load_latest()
        assert state["weights"].tolist() == [state["step"]] * 3
        steps.append(state["step"])
    assert steps.count(1) > len(sound) / 2


def test_only_the_last_few_are_kept(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step in (9, 10, 100):
        checkpoints.save(step, {}, keep=2)
    assert [path.name for path in tmp_path.iterdir() if "0009" in path.name] == []
    assert len(checkpoints.paths()) == 2


def test_a_newer_format_is_not_taken_for_damage(tmp_path):
    with zipfile.ZipFile(tmp_path / "step-000000000001.zip", "w") as archive:
        archive.writestr("state.json", json.dumps({"format": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        Checkpoints(tmp_path).load_latest()
