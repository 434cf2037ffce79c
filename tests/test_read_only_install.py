import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NAMELESS = ["unshare", "--user", "--map-user=54321", "--map-group=54321"]
"""As a user who is in no password file, and who cannot override permissions as root can."""


@pytest.mark.slow
def test_it_trains_resumes_and_exports_from_a_read_only_install_with_no_home(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*NAMELESS, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    install, run = tmp_path / "install", tmp_path / "run"
    for package in (ROOT / "zoo_core", *ROOT.glob("plugins/zoo_*")):
        shutil.copytree(package, install / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (install, *install.rglob("*")):
        path.chmod(0o555)
    program = f"""
import json, zoo_core
assert zoo_core.__file__.startswith({str(install)!r})
config = {{"hidden": [4], "learning_starts": 20}}
zoo_core.train("dqn", "CartPole-v1", env_factory="compiled", preset="none", config=config, steps=64, out={str(run)!r})
updates = zoo_core.resume({str(run)!r}, steps=128).updates
print(json.dumps([updates, zoo_core.export({str(run)!r}, {str(tmp_path / "model.onnx")!r}).checked]))
"""
    before = set(install.rglob("*"))
    command = [*NAMELESS, sys.executable, "-c", program]
    done = subprocess.run(command, cwd=install, env={}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert min(json.loads(done.stdout)) > 0
    assert set(install.rglob("*")) == before
