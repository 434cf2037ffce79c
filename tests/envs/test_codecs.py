import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo_core.api import InputError
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.spaces import from_data, to_data

LEAVES = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, -5], [2, 2]]),
        spaces.MultiBinary([2, 2]),
        spaces.Box(-2, 5, (2, 2), np.float64),
        spaces.Box(np.float32([-np.inf, 3, 0.1]), np.float32([np.inf, 3, 1e30])),
        spaces.Box(-3, 3, (), np.float32),
        spaces.Box(-2, 2, (2,), np.int32),
    ]
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


def encode(space, observation):
    codec = ObservationCodec(space)
    batch = np.zeros((1, *codec.layout.shape), codec.layout.dtype)
    codec.writer(batch)(0, observation)
    return codec.layout, batch


@settings(max_examples=60)
@given(SPACES, st.integers(0, 999))
def test_observations_equal_gymnasiums_own_flattening(space, seed):
    space.seed(seed)
    observation = space.sample()
    assert np.array_equal(encode(space, observation)[1][0], spaces.flatten(space, observation).astype(np.float32))
    assert from_data(json.loads(json.dumps(to_data(space)))) == space


@settings(max_examples=60)
@given(SPACES, st.integers(0, 999))
def test_every_decoded_action_lies_in_its_space(space, seed):
    codec, rng = ActionCodec(space), np.random.default_rng(seed)
    layout = codec.layout
    rows = [[*rng.integers(layout.choices or np.ones(0)), *rng.normal(0, 5, layout.continuous)] for _ in range(3)]
    assert all(space.contains(action) for action in codec.decode(np.array(rows, layout.dtype)))


def test_dict_order_changes_nothing():
    parts = [("b", spaces.Discrete(2)), ("a", spaces.Tuple([spaces.Box(0, 9, (1,)), spaces.Discrete(3, start=-1)]))]
    one = encode(spaces.Dict(parts), {"b": 1, "a": ([7], -1)})
    other = encode(spaces.Dict(parts[::-1]), {"a": ([7], -1), "b": 1})
    assert one[0] == other[0]
    assert one[1].tolist() == other[1].tolist() == [[7, 1, 0, 0, 0, 1]]


def test_images_stay_bytes_beside_floats():
    space = spaces.Dict(camera=spaces.Box(0, 255, (9, 7, 3), np.uint8), speed=spaces.Box(-9, 9, (2,), np.float64))
    space.seed(0)
    observation = space.sample()
    layout, batch = encode(space, observation)
    parts = layout.split(torch.from_numpy(batch))
    assert batch.nbytes == 8 + 9 * 7 * 3 + 3
    assert np.array_equal(parts["camera"][0], observation["camera"].transpose(2, 0, 1))
    assert np.array_equal(parts["speed"][0], observation["speed"].astype(np.float32))


@pytest.mark.parametrize(
    ("shape", "part"),
    [
        ((84, 84), (1, 84, 84)),
        ((4, 84, 84), (4, 84, 84)),
        ((210, 160, 3), (3, 210, 160)),
        ((4, 80, 80, 3), (12, 80, 80)),
        ((8, 8, 111), (111, 8, 8)),
        ((4, 128), (512,)),
        ((3, 3, 2), (18,)),
    ],
)
def test_what_counts_as_an_image(shape, part):
    layout = ObservationCodec(spaces.Box(0, 255, shape, np.uint8)).layout
    assert (layout.shape, layout.dtype) == (part, "uint8")


def test_action_bounds_are_scaled_per_dimension():
    codec = ActionCodec(
        spaces.Box(np.array([0, -np.inf, 2, -1e30, 0]), np.array([10, np.inf, 2, 1e30, np.inf]), dtype=float)
    )
    assert codec.layout.bounded == (True, False, True, False, False)
    (action,) = codec.decode(np.float32([[0.5, 7, 0.3, -4, -1]]))
    assert action.tolist() == [7.5, 7, 2, -4, 0]
    assert action.dtype == np.float64


@pytest.mark.parametrize("codec", [ObservationCodec, ActionCodec])
def test_other_spaces_are_refused_by_name(codec):
    with pytest.raises(InputError, match="has a Text at 'mission'"):
        codec(spaces.Dict(mission=spaces.Text(5)))
    with pytest.raises(InputError, match="Box"):
        codec(spaces.Discrete(10**12))


def test_nested_masks_follow_the_action_order():
    codec = ActionCodec(spaces.Dict(b=spaces.Discrete(2), a=spaces.MultiDiscrete([1, 2])), masked=True)
    mask = {"b": np.int8([0, 1]), "a": (np.int8([1]), np.int8([1, 0]))}
    assert codec.encode_mask(mask).tolist() == [True, True, False, False, True]
