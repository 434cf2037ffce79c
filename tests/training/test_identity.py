"""A run writes only to the folder that it claimed, and the files of two runs are never mixed."""

import errno
import json
import os
import shutil
import subprocess
import sys
import zipfile

import filelock
import pytest

import zoo_core
from tiny_runs import At, outcome, tiny_run
from zoo_core.api import InputError, RunError
from zoo_core.storage.checkpoints import Checkpoints
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import read_policy

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a renamed run stops")


def everything_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_run_has_its_own_identity_in_all_its_files(tmp_path):
    identities = []
    for name in "ab":
        folder = tiny_run(tmp_path / name, eval_every=32).run_dir
        identities.append(json.loads((folder / "run.json").read_text())["id"])
        carried = {read_policy(path).description["run"] for path in folder.glob("*.safetensors")}
        assert carried == {Checkpoints(folder / "checkpoints").load_latest()["run"]} == {identities[-1]}
    assert identities[0] != identities[1]
    assert outcome(tmp_path / "a") == outcome(tmp_path / "b")


@linux_only
def test_a_renamed_run_follows_its_folder_and_so_does_its_upload(tmp_path):
    name, second = tmp_path / "run", {}

    def rename_and_train_another():
        name.rename(tmp_path / "renamed")
        second.update(everything_in(tiny_run(name, seed=1, steps=32).run_dir))

    result = tiny_run(name, observers=[At({32: rename_and_train_another})], upload=tmp_path / "copy")
    assert result.run_dir == tmp_path / "renamed"
    assert everything_in(name) == second
    assert outcome(result.run_dir) == outcome(tmp_path / "copy") == outcome(tiny_run(tmp_path / "whole").run_dir)


@pytest.mark.parametrize("how", ["removed", "emptied", "overwritten"])
def test_a_run_whose_folder_now_holds_another_stops(tmp_path, how):
    name, other, second = tmp_path / "run", tiny_run(tmp_path / "other", seed=1).run_dir, {}

    def replace():
        if how == "removed":
            shutil.rmtree(name)
        for path in name.glob("*") if how == "emptied" else ():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        second.update(everything_in(shutil.copytree(other, name, dirs_exist_ok=True)))

    with pytest.raises(RunError, match="removed or replaced"):
        tiny_run(name, observers=[At({32: replace})])
    assert everything_in(name) == second


def test_a_deleted_lock_is_taken_again(tmp_path):
    in_use = []
    actions = {16: (tmp_path / ".lock").unlink, 48: lambda: in_use.append(RunFolder(tmp_path).is_in_use())}
    assert tiny_run(tmp_path, observers=[At(actions)]).ended_by == "steps"
    assert in_use == [True]
    assert not RunFolder(tmp_path).is_in_use()


@pytest.mark.parametrize("file", ["policy.safetensors", "best.safetensors", "checkpoints/step-000000000096.zip"])
def test_a_file_of_another_run_is_named(tmp_path, file):
    first, second = (tiny_run(tmp_path / name, eval_every=32).run_dir for name in "ab")
    shutil.copy(second / file, first / file)
    before = everything_in(first)
    with pytest.raises(InputError, match=f"{file} belongs to another run"):
        zoo_core.resume(first, steps=128)
    assert everything_in(first) == before
    if file == "policy.safetensors":
        with pytest.raises(InputError, match="belongs to another run"):
            zoo_core.load_policy(first)
        zoo_core.load_policy(first / file, trust_code=True)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_still_keeps_a_second_process_out(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", refuse)
    tiny_run(tmp_path, steps=16)
    marker = filelock.SoftFileLock(tmp_path / ".owner")
    with marker, pytest.raises(InputError, match=r"Another process .* delete .*\.owner"):
        zoo_core.resume(tmp_path, steps=32)
    killed = "import filelock, os, sys; (lock := filelock.SoftFileLock(sys.argv[1])).acquire(); os._exit(0)"
    subprocess.run([sys.executable, "-c", killed, marker.lock_file], check=True)
    assert (tmp_path / ".owner").exists()
    assert zoo_core.resume(tmp_path, steps=32).env_steps == 32


def test_a_refused_run_leaves_no_folder_where_a_held_lock_cannot_be_deleted(tmp_path, monkeypatch):
    """As on Windows."""
    unlink, folder = os.unlink, tmp_path / "new" / "run"

    def unless_held(path, **options):
        if str(path).endswith(".lock") and RunFolder(folder).is_in_use():
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", unless_held)
    with pytest.raises(InputError, match="not an observer"):
        tiny_run(folder, observers=[object()])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("owner", "name"), [(zipfile.ZipFile, "read"), (zipfile, "_EndRecData")])
def test_a_checkpoint_that_cannot_be_read_for_now_is_not_set_aside(tmp_path, monkeypatch, owner, name):
    def fail(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    before = everything_in(tiny_run(tmp_path).run_dir)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fail)
        with pytest.raises(RunError, match=r"Could not read .*96\.zip: Input/output error"):
            zoo_core.resume(tmp_path, steps=128)
    assert everything_in(tmp_path) == before


def test_a_dataset_that_is_being_recorded_into_the_folder_does_not_stop_a_resume(tmp_path):
    tiny_run(tmp_path, steps=16)
    (recording := tmp_path / "episodes" / "data.partial").mkdir(parents=True)
    assert zoo_core.resume(tmp_path, steps=32).steps == 32
    assert recording.exists()
