"""A real notebook, executed by a real kernel."""

import asyncio
import os

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="interrupts by a signal")]

DEFINE = """
import gymnasium, numpy as np, torch, zoo_core

class Corridor(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-20, 20, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.place, self.steps = self.place + 2 * int(action) - 1, self.steps + 1
        return np.float32([self.place]), float(action), False, self.steps == 10, {}

class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 8)

    def forward(self, inputs):
        return self.layer(inputs).tanh()

config = dict(encoder=Encoder, num_envs=2, rollout_steps=32, epochs=1, learning_rate_schedule="constant")
settings = dict(config=config, eval_every=10**6, eval_episodes=1, preset="none")
"""
ENDLESS = 'zoo_core.train("ppo", Corridor, out="stopped", steps=10**9, workers=2, executor="process", **settings)'
RESUME = """
steps = int(zoo_core.load_policy("stopped", encoder=Encoder)._saved.description["steps"]) + 128
result = zoo_core.resume("stopped", steps=steps, env=Corridor, config={"encoder": Encoder})
result
"""
COMPARE = """
unbroken = zoo_core.train("ppo", Corridor, out="unbroken", steps=steps, workers=1, **settings)
weights = [zoo_core.load_policy(run, encoder=Encoder).policy.state_dict() for run in (result, unbroken)]
all(torch.equal(weights[0][name], weights[1][name]) for name in weights[0])
"""
SHOW = ["zoo_core.evaluate(result, Corridor, episodes=2, encoder=Encoder)", "zoo_core.plot([result, unbroken])"]


def test_a_notebook_trains_its_own_classes_is_interrupted_and_resumes(tmp_path):
    import nbclient
    import nbformat

    class Interrupting(nbclient.NotebookClient):
        """Presses the stop button once the bar has moved."""

        pressed = None

        def process_message(self, message, cell, index):
            moved = message["msg_type"] == "update_display_data" and "steps/s" in str(message["content"]["data"])
            if moved and cell.source == ENDLESS and not self.pressed:
                self.pressed = asyncio.ensure_future(self.km.interrupt_kernel())
            return super().process_message(message, cell, index)

    cells = [nbformat.v4.new_code_cell(source) for source in (DEFINE, ENDLESS, RESUME, COMPARE, *SHOW)]
    options = {"timeout": 300, "startup_timeout": 300, "allow_errors": True}
    client = Interrupting(nbformat.v4.new_notebook(cells=cells), resources={"metadata": {"path": tmp_path}}, **options)
    _, stopped, resumed, compared, evaluated, plotted = (cell.outputs for cell in client.execute().cells)

    errors = [output for cell in client.nb.cells for output in cell.outputs if output.output_type == "error"]
    assert [error.ename for error in errors] == ["Interrupted"], errors
    (message,) = stopped[-1].traceback
    assert "zoo_core.resume" in message
    assert str(tmp_path / "stopped") in message
    (bar,) = [output.data["text/html"] for output in resumed if output.output_type == "display_data"]
    assert bar.count("<progress") == 1
    assert bar.split('"')[1] == bar.split('"')[3]
    assert "<table" in resumed[-1].data["text/html"]
    assert compared[-1].data["text/plain"] == "True"
    assert "Mean return" in evaluated[-1].data["text/html"]
    assert [list(output.data).count("image/png") for output in plotted] == [1]
    assert "plain PyTorch" not in str([cell.outputs for cell in client.nb.cells])
