"""What runs the manual's examples can fail, and leaves nothing behind."""

import json
import socket
import sys
from pathlib import Path

import gymnasium
import pytest

from manual_examples import ExampleFailed, run_page
from small_budgets import STEPS, small_budgets


@pytest.fixture
def run(tmp_path):
    def run(text):
        (page := tmp_path / "page.md").write_text(text)
        (folder := tmp_path / "work").mkdir()
        with small_budgets():
            run_page(page, folder)
        return folder

    return run


WORKING = """
```python title="walk.py"
import gymnasium
gymnasium.register("Walk-v0", "walk:Walk")
STRIDE = 2
```
```python title="save.py"
import sys
open(sys.argv[1], "w").write(__name__)
```
```python
from walk import STRIDE
```
1. In a list:

    ```python
    open("stride", "w").write(str(STRIDE))
    ```

<!-- not run: a fragment -->
```python
raise SystemError
```
```sh
pip install nothing    # isn't run
zoo --version > version && python save.py \\
    "a name"
```
<!-- fails: Unknown algorithm -->
```sh
zoo describe nothing
```
"""


def test_a_page_runs_top_to_bottom_and_leaves_nothing_behind(run):
    before = Path.cwd(), list(sys.path), sys.modules["__main__"]
    folder = run(WORKING)
    assert [(folder / name).read_text() for name in ("stride", "a name")] == ["2", "__main__"]
    assert (Path.cwd(), sys.path, sys.modules["__main__"]) == before
    assert "walk" not in sys.modules
    assert "Walk-v0" not in gymnasium.registry


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```python\nx = 1\n```\n\n```python\nprint(y)\n```", "page.md:5: NameError"),
        ("```sh\nzoo --version\nzoo train ppo CartPole-v1 --stepz 5\n```", "No such option"),
        ("```bash\nzoo train ppo CartPole-v1 --set learning_rat=1\n```", "learning_rat"),
        ('```python title="a.py"\nraise SystemExit(3)\n```\n```sh\npython a.py\n```', "exited with 3"),
        ("```sh\nsrun zoo --version\n```", "would go unchecked"),
        ("<!-- fails: Unknown -->\n```sh\nzoo --version\n```", "should have failed"),
        ("<!-- fails: KeyError -->\n```python\n1 / 0\n```", "ZeroDivisionError"),
    ],
)
def test_a_broken_example_fails_its_page(run, text, message):
    with pytest.raises(ExampleFailed, match=message):
        run(text)


def test_an_example_cannot_use_the_network_even_quietly(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"with socket.socket() as s, contextlib.suppress(OSError):\n    s.connect({server.getsockname()})"
        with pytest.raises(ExampleFailed, match="tried to use the network"):
            run(f"```python\nimport contextlib, socket\n{code}\n```")


LONG = """
```toml title="search.toml"
algorithm = "a2c"
env = "CartPole-v1"
steps = 1e9
seeds = 50
accel = false
search = {trials = 100, space = {gamma = {low = 0.9, high = 0.99}}}
```
```sh
zoo train a2c CartPole-v1 --steps 1e9 --workers 8 --no-accel --out run
zoo resume run --steps 2e9
zoo record run --episodes 100000 --out demos
zoo run search.toml
```
"""


@pytest.mark.slow
def test_budgets_are_cut(run):
    folder = run(LONG)
    last = json.loads((folder / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert 2 * STEPS <= last["step"] < 4 * STEPS
    assert 0 < len(list(folder.glob("runs/**/run.json"))) <= 6
