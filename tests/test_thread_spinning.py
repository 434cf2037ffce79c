import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("given", "expected"), [({}, "10000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, "None")]
)
def test_idle_threads_spin_briefly_unless_the_user_chose(given, expected):
    inherited = {name: value for name, value in os.environ.items() if name not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    program = "import os, zoo_core; print(os.getenv('GOMP_SPINCOUNT'))"
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True, env=inherited | given).strip() == expected
    )
