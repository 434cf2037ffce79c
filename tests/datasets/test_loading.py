"""From a dataset on disk to what a trainer is handed."""

import functools
import json
import warnings

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces

import zoo_core
from dataset_worlds import COMPOSITE, NESTED, QUIET, SMALL, counting, edit, edit_metadata, loaded, planned
from saved_policy_worlds import CHOICE, VECTOR, Sampled
from small_envs import Counter
from zoo_core.api import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*is set to None")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    return tmp_path / "store"


def collect(env, episodes=2, **options):
    """With Minari's own collector."""
    collector, rng = minari.DataCollector(env, **options), np.random.default_rng(0)
    env.action_space.seed(0)
    for seed in range(episodes):
        (_, info), over = collector.reset(seed=seed), False
        while not over:
            action = env.action_space.sample()
            if "action_mask" in info:
                action["gear"] = rng.choice(np.flatnonzero(info["action_mask"])) - 1
            _, _, terminated, truncated, info = collector.step(action)
            over = terminated or truncated
    with warnings.catch_warnings(action="ignore"):
        dataset = collector.create_dataset("theirs/random-v0")
    collector.close()
    return dataset


def test_the_layout_of_a_small_dataset(tmp_path):
    data = loaded(counting(tmp_path, episodes=2, length=2))
    assert data.observations.tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]]
    assert (len(data), data.starts.tolist(), data.lengths.tolist()) == (4, [0, 3], [2, 2])
    assert data.rows().tolist() == [0, 1, 3, 4]
    assert data.actions[data.rows(), 0] == pytest.approx([-1, -1 / 3, 1 / 3, 1])
    assert data.rewards[data.rows()].tolist() == [0, 1, 2, 3]
    assert data.terminated.tolist() == [0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("episodes", "share", "held"), [(10, 0.2, 8), (3, 0.01, 4), (2, 0.9, 4), (1, 0.25, 1), (3, 0, 0)]
)
def test_held_out_steps_are_apart_from_the_rest(tmp_path, episodes, share, held):
    data = loaded(counting(tmp_path, episodes))
    kept, out = data.split(share, np.random.default_rng(0))
    assert len(out) == held
    assert sorted([*kept.rows(), *out.rows()]) == data.rows().tolist()


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
@pytest.mark.slow
def test_we_train_on_what_minaris_collector_writes(tmp_path, data_format):
    env = functools.partial(Sampled, NESTED, COMPOSITE, 3, length=5)
    theirs = collect(env(), data_format=data_format, record_infos=True, jpeg_encoding=False)
    body = planned("theirs/random-v0", env)
    expected = np.zeros_like(body.dataset.observations[:6])
    write, episode = body.source.observations.writer(expected), theirs[1]
    for step in range(6):
        parts = {key: episode.observations[key][step] for key in ("camera", "state")}
        write(step, parts | {"more": [part[step] for part in episode.observations["more"]]})
    np.testing.assert_equal(body.dataset.observations[6:], expected)
    np.testing.assert_equal(body.dataset.masks[6:], episode.infos["action_mask"])
    decoded = body.source.actions.decode(body.dataset.actions[6:11])
    assert [action["gear"] for action in decoded] == episode.actions["gear"].tolist()
    np.testing.assert_allclose([action["force"] for action in decoded], episode.actions["force"], rtol=1e-6)
    run = zoo_core.train("bc", dataset="theirs/random-v0", steps=2, config=SMALL, out=tmp_path / "run", **QUIET)
    assert zoo_core.evaluate(run, env, episodes=1).lengths == [5]


@pytest.mark.slow
def test_jpeg_images_are_read_and_noted():
    collect(Sampled(NESTED["camera"], length=2))
    body = planned("theirs/random-v0")
    assert body.dataset.observations.shape == (6, 3, 32, 34)
    assert any("JPEG" in note for note in body.notes)


def test_a_selection_of_episodes(tmp_path):
    chosen = minari.MinariDataset(counting(tmp_path) / "data").filter_episodes(lambda each: each.rewards.sum() > 10)
    assert loaded(chosen).observations[::5, 0].tolist() == [1, 2]


class ByMethod(Sampled):
    def _observe(self):
        return super()._observe()[0], {}

    def action_masks(self):
        return self.mask


@pytest.mark.parametrize(
    ("env", "chain"),
    [
        (functools.partial(Sampled, NESTED["camera"]), "image(grey=true, size=16),frame-stack(frames=3),reward-clip"),
        (functools.partial(Sampled, VECTOR, spaces.Box(0, 4, (2,))), "bin-actions,reward-scale,time-limit(steps=7)"),
        (functools.partial(Sampled, VECTOR, CHOICE, 3), "action-subset(actions=[1, -1]),frame-stack"),
        (functools.partial(ByMethod, VECTOR, CHOICE, 3), "action-masks,frame-stack"),
        ("MiniGrid-Fetch-5x5-N2-v0", "minigrid"),
    ],
    ids=["image", "bins", "subset", "method", "minigrid"],
)
@pytest.mark.slow
def test_a_dataset_holds_what_the_policy_meets_live(tmp_path, monkeypatch, env, chain):
    config = {"num_envs": 1, "rollout_steps": 8, "epochs": 1, "hidden": [4]}
    run = zoo_core.train(
        "ppo", env, preprocess=chain, steps=8, eval_every=0, config=config, out=tmp_path / "run", **QUIET
    )
    met, act = [], zoo_core.Agent.act

    def watched(agent, observation, info, **options):
        met.append((agent._encode(observation, info, True), act(agent, observation, info, **options)))
        return met[-1][1]

    monkeypatch.setattr(zoo_core.Agent, "act", watched)
    recording = zoo_core.record(run, env, episodes=2, max_steps=12, out=tmp_path / "data", deterministic=False)
    body = planned(recording, env, preprocess=chain)
    data, rows = body.dataset, body.dataset.rows()
    np.testing.assert_equal(data.observations[rows], np.concatenate([inputs.observations for inputs, _ in met]))
    assert list(body.source.actions.decode(data.actions[rows])) == [action for _, action in met]
    if met[0][0].masks is not None:
        np.testing.assert_equal(data.masks[rows], np.concatenate([inputs.masks for inputs, _ in met]))
    assert data.rewards.sum() == pytest.approx(sum(recording.returns) * (0.1 if "scale" in chain else 1))


class ReadsTheSimulator(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return self.unwrapped.array.copy()


class Flips(gymnasium.ActionWrapper):
    def action(self, action):
        return 1 - action


@pytest.mark.parametrize(
    ("wrapper", "message"), [(ReadsTheSimulator, "other observations"), (Flips, "changes or repeats")]
)
def test_a_preprocessor_that_cannot_be_played_back_is_refused(tmp_path, wrapper, message):
    with pytest.raises(InputError, match=message):
        loaded(zoo_core.record("random", Counter, episodes=1, out=tmp_path), Counter, preprocess=[wrapper])


@pytest.mark.slow
def test_atari_frames_go_through_image_but_not_through_the_emulator(tmp_path):
    recording = zoo_core.record("random", "ALE/Pong-v5", episodes=1, max_steps=3, out=tmp_path)
    with pytest.raises(InputError, match=r"cannot go through the preprocessors atari.* such as image and frame-stack"):
        loaded(recording, "ALE/Pong-v5")
    data = loaded(recording, "ALE/Pong-v5", preprocess="image(grey=true, size=84),frame-stack")
    assert data.observations.shape == (4, 4, 84, 84)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("observations", np.nan, "the observation holds nan"),
        ("observations", np.inf, "the observation holds inf"),
        ("rewards", 1e300, "the reward holds 1e.300"),
        ("actions", 2.5, "the action holds 2.5, outside Box"),
        ("terminations", True, "the episode ends here, but more steps follow"),
    ],
)
def test_a_bad_value_is_named_before_anything_is_written(tmp_path, name, value, message):
    edit(dataset := counting(tmp_path / "data", episodes=12), f"episode_10/{name}", 2, value)
    with pytest.raises(InputError, match=f"data, episode 10, step 2: {message}"):
        zoo_core.train("bc", dataset=dataset, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def cut_off(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: cut_off(folder / "data" / "main_data.hdf5"), "episode 0: its file is cut off or damaged"),
        (lambda folder: cut_off(folder / "data" / "metadata.json"), "metadata.json is damaged"),
        (lambda folder: edit_metadata(folder, total_episodes=4, total_steps=16), "episode 3: its file is cut off"),
        (lambda folder: edit_metadata(folder, total_steps=7), "episode 1: by here the file holds more steps"),
        (lambda folder: edit_metadata(folder, total_steps=0), "holds no steps"),
        (lambda folder: edit_metadata(folder, minari_version="9.0.0"), "is of Minari 9.0.0"),
        (lambda folder: edit_metadata(folder, total_episodes=9), "episode 3: its file is cut off"),
    ],
)
def test_a_damaged_dataset_is_named(tmp_path, damage, message):
    damage(dataset := counting(tmp_path))
    with pytest.raises(InputError, match=message):
        loaded(dataset)


def test_a_dataset_too_large_for_memory_is_refused_with_its_size(tmp_path):
    edit_metadata(dataset := counting(tmp_path, episodes=9), total_steps=10**12)
    with pytest.raises(InputError, match=r"1,000,000,000,000 steps of .* at 17 bytes each .* would take 33,000.0 GB"):
        loaded(dataset)


@pytest.mark.parametrize(
    ("observations", "actions", "role"),
    [
        (VECTOR, spaces.Box(-2, 2, (1,)), "observations"),
        (Counter.observation_space, spaces.Box(-4, 4, (1,)), "actions"),
    ],
)
def test_other_spaces_are_refused(tmp_path, observations, actions, role):
    with pytest.raises(InputError, match=f"does not fit the environment from episode 0, step 0 on: its {role} are"):
        loaded(counting(tmp_path), functools.partial(Sampled, observations, actions))


def test_other_dynamics_are_pointed_out(tmp_path, caplog):
    recording = zoo_core.record("random", "Pendulum-v1", episodes=1, max_steps=2, env_args={"g": 3.0}, out=tmp_path)
    loaded(recording, "Pendulum-v1", env_args={"g": 3.0})
    assert "argument" not in caplog.text
    loaded(recording, "Pendulum-v1")
    assert "with the argument 'g' 3.0, and in this run it is unset" in caplog.text


def test_an_unknown_id_is_not_downloaded(store, monkeypatch):
    monkeypatch.setattr(minari.storage.hosting, "get_cloud_storage", lambda *_, **__: pytest.fail("It went online."))
    with pytest.raises(InputError, match=r"no dataset mujoco/hopper/expert-v0, .* `minari download ID`"):
        loaded("mujoco/hopper/expert-v0")
    assert not store.exists()


def test_the_environment_that_a_dataset_names_is_never_made(tmp_path, monkeypatch):
    (tmp_path / "named_by_data.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    monkeypatch.syspath_prepend(tmp_path)
    spec = json.loads(gymnasium.spec("CartPole-v1").to_json()) | {"entry_point": "named_by_data:Env"}
    dataset = zoo_core.record("random", "CartPole-v1", episodes=2, out=tmp_path / "data").path
    edit_metadata(dataset, env_spec=json.dumps(spec))
    with_spaces = loaded(dataset)
    edit_metadata(dataset, "observation_space", "action_space")
    assert loaded(dataset, "CartPole-v1").checksum == with_spaces.checksum
    with pytest.raises(InputError, match="declares no spaces, and the environment that it names is not made unasked"):
        loaded(dataset)
    with pytest.raises(InputError, match="declares no spaces"):
        zoo_core.record("random", "CartPole-v1", episodes=1, out=dataset, append=True)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(AttributeError):  # Minari's own way of opening it does import the file
        minari.MinariDataset(dataset / "data")
    assert (tmp_path / "ran").exists()
