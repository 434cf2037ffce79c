"""No cluster is started here. A failure means that Ray has moved a private name: mend `ray_internals.py`."""

import inspect
import os
import re
from pathlib import Path

import pytest

import zoo_core
from zoo_core.executors import ray_internals

ray = pytest.importorskip("ray")


@pytest.mark.parametrize(
    ("name", "reader"), [("ENABLE_RAY_CLUSTER", "services"), ("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "worker")]
)
def test_ray_still_reads_the_constants_that_keep_it_on_loopback(monkeypatch, name, reader):
    source = inspect.getsource(getattr(ray._private, reader))
    assert f"ray_constants.{name}" in source, f"ray._private.{reader} no longer reads {name}"
    monkeypatch.setattr(ray._private.ray_constants, name, True)
    with ray_internals.loopback_only(ray):
        assert getattr(ray._private.ray_constants, name) is False
    assert getattr(ray._private.ray_constants, name) is True


def test_the_token_is_set_for_a_block_and_its_cache_can_be_reset(monkeypatch):
    assert hasattr(ray._raylet, "AuthenticationTokenLoader"), "ray._raylet.AuthenticationTokenLoader has moved"
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    with ray_internals.token(ray, "made-up"):
        assert os.environ["RAY_AUTH_TOKEN"] == "made-up"
    assert "RAY_AUTH_TOKEN" not in os.environ


def test_what_ray_prints_goes_to_standard_error(capsys):
    assert hasattr(ray._private.worker, "print_to_stdstream"), "ray._private.worker.print_to_stdstream has moved"
    with ray_internals.output_on_stderr(ray):
        ray._private.worker.print_to_stdstream({"lines": ["a notice"], "pid": 1, "is_err": False}, ignore_prefix=True)
    captured = capsys.readouterr()
    assert (captured.out, "a notice" in captured.err) == ("", True)


def test_no_other_module_uses_a_private_name_of_ray_or_a_mock():
    pattern = re.compile(r"\bray\._|from ray\S* import _|unittest\.mock|import mock")
    found = [path.name for path in Path(zoo_core.__file__).parent.rglob("*.py") if pattern.search(path.read_text())]
    assert found == ["ray_internals.py"]
