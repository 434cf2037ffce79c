import os
import subprocess
import sys

import pytest

TRAIN = """
import sys
from numba.core import event
import zoo_core

with event.install_recorder("numba:compile") as recorder:
    zoo_core.train("ppo", "CartPole-v1", env_factory="compiled", steps=300, out=sys.argv[1] + "/compiled")
    zoo_core.train("dqn", "CartPole-v1", steps=300, config={"learning_starts": 100}, out=sys.argv[1] + "/replay")
print(*{each.data["dispatcher"].py_func.__name__ for _, each in recorder.buffer})
"""


@pytest.mark.slow
def test_a_second_process_has_numba_compile_nothing(tmp_path):
    def compiled_by(name):
        command, variables = [sys.executable, "-c", TRAIN, tmp_path / name], {"ZOO_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output(command, env=os.environ | variables, text=True).split()

    assert {"step_at", "run_steps", "seed_generator"} < set(compiled_by("first"))
    assert compiled_by("second") == []
