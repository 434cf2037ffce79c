"""One clear line, in the caller's terms."""

import errno
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import zoo_core
from tiny_runs import tiny_run
from zoo_core.api import InputError, RunError
from zoo_core.cli.app import app
from zoo_core.settings.flags import without_flags
from zoo_core.storage.outputs import output_file


@pytest.mark.parametrize(
    ("message", "translated"),
    [
        (
            "Choose another --out, or use `zoo train --init-from`.",
            "Choose another `out`, or use `zoo train --init-from`.",
        ),
        ("--steps is the total. Use --workers 1.", "`steps` is the total. Use `workers=1`."),
        ("Use --set buffer_size=500 or less.", 'Use `config={"buffer_size": 500}` or less.'),
        ("Add --env-arg obs_type=ram.", 'Add `env_args={"obs_type": "ram"}`.'),
        ("Give --env ENV, or add --trust-code.", "Give `env`, or add `trust_code=True`."),
        ("/runs/a--out and --user are not ours.", "/runs/a--out and --user are not ours."),
    ],
)
def test_flags_become_arguments(message, translated):
    assert without_flags(message) == translated


def test_the_same_mistake_names_an_argument_in_python_and_a_flag_in_a_shell(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(InputError, match=r"empty folder for `out`\.$"):
        tiny_run(tmp_path)
    assert "folder for --out." in CliRunner().invoke(app, ["train", "pg", "CartPole-v1", "--out", str(tmp_path)]).stderr
    with pytest.raises(InputError) as refused:
        zoo_core.evaluate(tmp_path / "absent", episodes=0)
    assert "--" not in str(refused.value)


def test_an_output_on_a_full_disk(tmp_path):
    with (
        pytest.raises(RunError, match=r"model\.onnx: No space left .* Make room"),
        output_file(tmp_path / "model.onnx"),
    ):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert not list(tmp_path.iterdir())


def test_ctrl_c_while_the_command_is_imported_shows_no_traceback():
    program = (
        "import signal, sys\n"
        "signal.signal(2, signal.default_int_handler)\n"  # a background job inherits it ignored
        "sys.addaudithook(lambda event, given: event == 'import' and given[0] == 'typer' and signal.raise_signal(2))\n"
        "from zoo_core.cli import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", program, "list"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (130, "")
