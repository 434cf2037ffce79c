import collections
import os
import subprocess
import sys
import types

import numba
import numpy as np
import pytest

from zoo_core.accel.codegen import native
from zoo_core.accel.codegen.target import host
from zoo_core.caching import njit, store

SOURCE = """
import math
import numpy as np
from zoo_core.caching import njit

SCALE, TABLE = {scale}, np.array([{first}, 2.0])

@njit()
def shifted(x):
    return x + {shift}

@njit()
def kernel(x):
    return shifted(x) * SCALE + TABLE[0] + settings.BONUS + math.floor(0.5)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_DIR", str(tmp_path))
    return tmp_path / "machine-code"


def new_kernel(scale=2, first=0.0, shift=1, bonus=0):
    settings = types.ModuleType("settings")
    settings.BONUS = bonus
    scope = {"__name__": __name__, "settings": settings}
    exec(SOURCE.format(scale=scale, first=first, shift=shift), scope)
    return scope["kernel"]


def result_and_hits(kernel, argument=1):
    return kernel(argument), sum(kernel.stats.cache_hits.values())


def test_a_kernel_is_loaded_until_anything_that_it_names_changes():
    changes = [({}, 4), ({"scale": 3}, 6), ({"first": 10.0}, 14), ({"shift": 4}, 10), ({"bonus": 1}, 5)]
    for hits in (0, 1):
        assert [result_and_hits(new_kernel(**change)) for change, _ in changes] == [(n, hits) for _, n in changes]
    assert result_and_hits(new_kernel(), 0.5) == (3, 0)


def test_tuples_with_other_field_names_do_not_share_code():
    def first_of(names):
        return njit()(lambda pair: pair.a)(collections.namedtuple("Pair", names)(1, 2))

    assert (first_of("a b"), first_of("b a")) == (1, 2)


def test_a_function_that_cannot_be_described_is_not_cached(folder):
    doubled = numba.vectorize(lambda x: 2 * x)
    assert njit()(lambda x: doubled(x))(4) == 8
    assert not folder.exists()


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:99] + b"x" * 9 + data[108:]])
def test_damaged_entries_are_compiled_again_and_replaced(folder, damage, monkeypatch):
    text, assembled, assemble = "define i64 @entry(ptr %table) { ret i64 0 }", [], native.assemble
    monkeypatch.setattr(native, "assemble", lambda *args: assembled.append(1) or assemble(*args))

    def use():
        assert native.load.__wrapped__(text, host()).address
        return *result_and_hits(new_kernel()), len(assembled)

    assert [use(), use()] == [(4, 0, 1), (4, 1, 1)]
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [use(), use()] == [(4, 0, 2), (4, 1, 2)]


def test_an_entry_under_another_name_is_not_read(folder):
    store.write(first := store.key_of(1), b"code")
    (folder / first).rename(folder / store.key_of(2))
    assert store.read(store.key_of(2)) is None


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="only root can give a file away")
def test_another_users_entry_is_not_read(folder):
    store.write(key := store.key_of(1), b"code")
    assert store.read(key) == b"code"
    os.chown(folder / key, 12345, -1)
    assert store.read(key) is None


def test_trimming_deletes_the_oldest_entries_and_nothing_else(folder):
    keys = [store.key_of(n) for n in range(4)]
    for age, key in enumerate(keys):
        store.write(key, bytes(68))
        os.utime(folder / key, (0, 1000 - age))
    (folder / "notes").write_bytes(bytes(1000))
    store.trim(250)
    assert {path.name for path in folder.iterdir()} == {*keys[:2], "notes"}


def test_a_user_with_no_home_gets_no_folder_named_after_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ZOO_CACHE_DIR", "~nobody-of-this-name/cache")
    assert result_and_hits(new_kernel()) == (4, 0)
    assert not list(tmp_path.iterdir())


def test_every_algorithm_imports_and_a_kernel_runs_where_no_cache_can_be_written(tmp_path):
    (blocker := tmp_path / "a file").touch()
    # This leaves numba only the user's folder to try, as a read-only install does.
    variables = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator"}
    variables |= dict.fromkeys(("HOME", "XDG_CACHE_HOME", "ZOO_CACHE_DIR"), str(blocker))
    program = """
import importlib, pkgutil, numpy as np
for name in ("zoo_core.accel", "zoo_core.envs", "zoo_core.experience", "zoo_core.nets", "zoo_dqn", "zoo_es", "zoo_pg"):
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
        if "njit" in open(importlib.util.find_spec(module.name).origin).read():
            importlib.import_module(module.name)
from zoo_core.experience import generalized_advantages
ones, never = np.ones((2, 1), np.float32), np.zeros((2, 1), bool)
print(generalized_advantages(ones, 0 * ones, 0 * ones, never, never, 0.5, 1).ravel())
"""
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | variables, capture_output=True, text=True)
    assert done.stdout == f"{np.array([1.5, 1])}\n", done.stderr
