import functools
import json

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from typer.testing import CliRunner

import zoo_core
from saved_policy_worlds import CHOICE, VECTOR, Sampled, algorithms, make_lively, short_run
from zoo_core.api import InputError, RunError
from zoo_core.cli.app import app

FAR = spaces.Box(990, 1010, (2, 2), np.float64)
UNEVEN = spaces.Box(np.float32([-2, 10, 3]), np.float32([0.5, 400, 3]))
IMAGE = spaces.Box(0, 255, (16, 18, 3), np.uint8)
MIXED = spaces.Dict(
    camera=IMAGE,
    state=FAR,
    more=spaces.Tuple([CHOICE, spaces.MultiDiscrete([2, 3], start=[5, -2]), spaces.MultiBinary(2)]),
)
COMPOSITE = spaces.Dict(
    force=spaces.Box(np.array([-np.inf, 0]), np.array([np.inf, 7]), dtype=np.float64),
    gear=CHOICE,
    levers=spaces.Tuple([spaces.MultiDiscrete([2, 4], start=[1, 1]), spaces.MultiBinary(2)]),
)


def named(value, name):
    if isinstance(value, dict | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for index, item in items for key, leaf in named(item, f"{name}.{index}").items()}
    return {name: np.asarray(value)}


def play_side_by_side(policy, model, make_env, rows=3):
    """Whole episodes as one batch in ONNX Runtime, which carries its own state, beside an agent for each."""
    session = onnxruntime.InferenceSession(model)
    agents = [zoo_core.load_policy(policy) for _ in range(rows)]
    envs = [agent.wrap(make_env()) for agent in agents]
    seen = [env.reset(seed=row) for row, env in enumerate(envs)]
    size = agents[0].policy.state_size
    state, taken, over = {"state": np.zeros((rows, size), np.float32)} if size else {}, set(), False
    while not over:
        each = [named(o, "observation") | {key: info[key].astype(bool) for key in info} for o, info in seen]
        feed = {name: np.stack([one[name] for one in each]) for name in each[0]} | state
        found = dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))
        state = {"state": found.pop("next_state")} if size else {}
        for row, (agent, env) in enumerate(zip(agents, envs, strict=True)):
            action = agent.act(*seen[row])
            assert named(action, "action").keys() == found.keys()
            for name, wanted in named(action, "action").items():
                np.testing.assert_allclose(found[name][row], wanted, rtol=1e-4, atol=1e-4, strict=True)
            taken.add(str(action))
            observation, _, over, _, info = env.step(action)
            seen[row] = observation, info
    assert len(taken) > 1


def export_and_play(folder, algorithm, env, config=None, **settings):
    policy = make_lively(short_run(folder / "run", env, algorithm, config, **settings))
    result = zoo_core.export(policy, folder / "model.onnx")
    play_side_by_side(policy, result.path, env)
    return result


def hardest_task(spec):
    """Every kind of input and output that the algorithm says it supports, at once."""
    supports = spec.supports
    actions, options = next(
        task
        for kind, task in [("composite", (COMPOSITE, 13)), ("discrete", (CHOICE, 3)), ("continuous", (UNEVEN, 0))]
        if kind in supports.actions
    )
    return functools.partial(Sampled, MIXED if supports.images else FAR, actions, options if supports.masks else 0)


@pytest.mark.slow
@pytest.mark.parametrize("spec", algorithms(), ids=lambda spec: spec.name)
def test_every_algorithm_acts_the_same_in_onnx_runtime(tmp_path, spec):
    continuous = "continuous" in spec.supports.actions
    export_and_play(tmp_path, spec.name, functools.partial(Sampled, FAR, UNEVEN if continuous else CHOICE))


@pytest.mark.parametrize(
    "spec",
    [pytest.param(spec, id=spec.name, marks=[] if spec.name == "ppo" else pytest.mark.slow) for spec in algorithms()],
)
def test_images_mixed_parts_masks_memory_and_composite_actions(tmp_path, spec):
    config = {"recurrent": True} if spec.supports.recurrence else {}
    result = export_and_play(tmp_path, spec.name, hardest_task(spec), config)
    assert ("state" in result.inputs) == spec.supports.recurrence
    assert ("action_mask" in result.inputs) == spec.supports.masks


@pytest.mark.slow
@pytest.mark.parametrize(
    "observations",
    [CHOICE, IMAGE, spaces.Box(0, 1, (2, 9, 9)), spaces.Box(0, 255, (5,), np.uint8), spaces.Tuple([VECTOR, CHOICE])],
    ids=["discrete", "image", "float-image", "bytes", "tuple"],
)
def test_each_kind_of_observation(tmp_path, observations):
    export_and_play(tmp_path, "ppo", functools.partial(Sampled, observations, spaces.Box(-3, 3, ())))


def test_the_command_names_inputs_outputs_and_what_stays_outside(tmp_path):
    env = functools.partial(Sampled, VECTOR, CHOICE, 3)
    policy, model = make_lively(short_run(tmp_path / "run", env, preprocess="frame-stack")), tmp_path / "a b/m.onnx"
    result = CliRunner().invoke(app, ["export", str(policy), "--onnx", str(model), "--json"])
    report = json.loads(result.stdout)
    assert list(report["inputs"]) == ["observation", "action_mask"]
    assert report["inputs"]["action_mask"] == "bool [batch, 3]"
    assert report["outputs"] == {"action": "int64 [batch]"}
    assert report["preprocess"][0].startswith("frame-stack")
    assert b"zoo_core/" not in model.read_bytes()
    play_side_by_side(policy, model, env, rows=1)


class OtherWhenExported(torch.nn.Flatten):
    def forward(self, inputs):
        return -inputs if torch.compiler.is_exporting() else inputs


class Branching(torch.nn.Flatten):
    def forward(self, inputs):
        return inputs if inputs.sum() > 0 else -inputs


@pytest.mark.parametrize(
    ("encoder", "actions", "message"),
    [
        (OtherWhenExported, CHOICE, "choices that the policy does not"),
        (OtherWhenExported, UNEVEN, "differs from the policy"),
        (Branching, CHOICE, "could not be exported"),
    ],
)
def test_a_failure_leaves_the_old_file_as_it_was(tmp_path, encoder, actions, message):
    policy = make_lively(short_run(tmp_path / "run", lambda: Sampled(VECTOR, actions), config={"encoder": encoder}))
    (model := tmp_path / "model.onnx").write_text("before")
    with pytest.raises(RunError, match=message):
        zoo_core.export(policy, model, encoder=encoder)
    assert model.read_text() == "before"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "run"]


def test_bad_paths_are_refused_and_nothing_is_left(tmp_path):
    with pytest.raises(InputError, match="no policy"):
        zoo_core.export(tmp_path / "absent", tmp_path / "new/model.onnx")
    with pytest.raises(InputError, match="is a folder"):
        zoo_core.export(tmp_path, tmp_path)
    with pytest.raises(InputError, match="could overwrite"):
        zoo_core.export(tmp_path, tmp_path / "policy.safetensors")
    assert not list(tmp_path.iterdir())
