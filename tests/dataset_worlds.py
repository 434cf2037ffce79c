"""Small datasets, and what a trainer is handed of them."""

import json

import h5py
import numpy as np
from gymnasium import spaces

import zoo_core
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning.run import plan_run

QUIET = {"threads": 1, "accel": False, "tensorboard": False, "preset": "none"}
SMALL = {"hidden": [8], "batch_size": 16, "updates_per_report": 10}
NESTED = spaces.Dict(
    camera=spaces.Box(0, 255, (32, 34, 3), np.uint8),
    more=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
    state=spaces.Box(-9, 9, (2,), np.float64),
)
COMPOSITE = spaces.Dict(force=spaces.Box(1, 5, (2,)), gear=spaces.Discrete(3, start=-1))


def loaded(dataset, env=None, **settings):
    """The `Dataset` that `bc` would learn from."""
    return planned(dataset, env, **settings).dataset


def planned(dataset, env=None, **settings):
    return plan_run(RunSettings.parse({"algorithm": "bc", "env": env, "dataset": dataset, **settings})).first_body


def counting(out, episodes=3, length=4, **options):
    """Observations are (episode, step), rewards count the steps, and only the even episodes terminate."""
    observations = [(episode, step) for episode in range(episodes) for step in range(length + 1)]
    last = np.arange(episodes * length) % length == length - 1
    even = np.arange(episodes * length) // length % 2 == 0
    actions, rewards = np.linspace(-2, 2, len(last))[:, None], np.arange(len(last))
    options = {"action_space": spaces.Box(-2, 2, (1,)), "observation_space": spaces.Box(-99, 99, (2,)), **options}
    return zoo_core.create_dataset(out, observations, actions, rewards, last & even, last & ~even, **options)


def edit(dataset, name, index, value):
    with h5py.File(dataset / "data" / "main_data.hdf5", "a") as file:
        file[name][index] = value


def edit_metadata(dataset, *removed, **changes):
    path = dataset / "data" / "metadata.json"
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in removed}
    path.write_text(json.dumps(kept | changes))
