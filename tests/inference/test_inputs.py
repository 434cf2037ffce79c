import numpy as np
import pytest
from gymnasium import spaces

from zoo_core.api import InputError
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.observations import ObservationCodec
from zoo_core.inference.inputs import encode_inputs

TABLE, PICTURE = spaces.Box(0, 99, (4, 5)), spaces.Box(0, 255, (8, 9, 3), np.uint8)
VALUES, PIXELS = np.arange(20.0).reshape(4, 5), np.arange(216, dtype=np.uint8).reshape(8, 9, 3)


def encoded(space, observation):
    return encode_inputs(ObservationCodec(space), ActionCodec(spaces.Discrete(2)), observation, None).observations


@pytest.mark.parametrize(("space", "value"), [(TABLE, VALUES), (PICTURE, PIXELS)])
def test_forms_that_keep_the_order_of_the_values_are_taken(space, value):
    joined = value.reshape(len(value), -1)
    for form in (value.tolist(), value[None], value.ravel(), value.reshape(1, -1), value[..., None], joined):
        np.testing.assert_array_equal(encoded(space, form), encoded(space, value))


@pytest.mark.parametrize(
    ("space", "value", "words"),
    [
        (TABLE, VALUES.T, "The observation has shape (5, 4), but the policy takes (4, 5). Transpose it."),
        (TABLE, VALUES.reshape(2, 10), "has shape (2, 10)"),
        (PICTURE, PIXELS.transpose(2, 0, 1), "Transpose it"),
        (spaces.Box(0, 1, (3,)), 0.5, "has shape (), but the policy takes (3,)"),
        (spaces.Dict(view=TABLE), {"view": VALUES.T}, "has shape (5, 4) in 'view'"),
        (TABLE, [VALUES, VALUES * np.nan], "Observation 1 of the batch holds NaN or infinity"),
        (PICTURE, PIXELS + np.inf, "holds NaN or infinity"),
        (spaces.Box(0, 1, (2,)), [0.5, None], "holds NaN or infinity"),
    ],
)
def test_another_shape_or_a_value_that_is_not_finite_is_refused(space, value, words):
    with pytest.raises(InputError) as refusal:
        encoded(space, value)
    assert words in str(refusal.value)
