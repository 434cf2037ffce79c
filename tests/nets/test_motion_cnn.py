import pytest
import torch

from zoo_core.api import InputError, NetworkConfig, ObservationLayout, Part
from zoo_core.nets import Torso


def torso(channels, frames):
    torch.manual_seed(0)
    layout = ObservationLayout((Part("observation", (channels, 42, 42), "uint8"),), frames)
    return Torso(layout, NetworkConfig(encoder="motion-cnn"))


@pytest.mark.parametrize("colours", [1, 3])
def test_filtering_the_kernels_ignores_background_and_stresses_motion(colours):
    network = torso(4 * colours, 4)
    background = torch.tensor([200, 30, 90], dtype=torch.uint8)[:colours, None, None].expand(4, colours, 42, 42)
    still, moving = background.clone(), background.clone()
    for frame in range(4):
        still[frame, :, 20, 20] = moving[frame, :, 20, 18 + frame] = 255
    plain, edges, motion = network(torch.stack([background, still, moving]).flatten(1, 2)).norm(dim=1).tolist()
    assert plain < 1e-3 < edges < motion / 3


def test_it_needs_stacked_frames():
    with pytest.raises(InputError, match="frame-stack"):
        torso(3, 1)
