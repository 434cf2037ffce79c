from pathlib import Path

import numpy as np
import torch

from tiny_runs import TINY, lines_of, spec_of
from zoo_core import train
from zoo_pg.trainer import PolicyGradient

EXAMPLE = Path(__file__).parents[2] / "examples" / "curiosity"


def test_ppo_is_given_a_centred_bonus_that_favours_novel_observations(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    from zoo_curiosity.trainer import CuriousConfig, CuriousPPO

    novelties, rewards = [], []

    class Recorder(PolicyGradient):
        def prepare(self, rollout):
            rewards.append(rollout.rewards.ravel())
            return super().prepare(rollout)

    class Watched(CuriousPPO, Recorder):
        def prepare(self, rollout):
            novelties.append(self.novelty(torch.tensor(rollout.successors).flatten(0, 1)).detach().numpy())
            return super().prepare(rollout)

    config = TINY["pg"] | {"curiosity": 0.5, "curiosity_schedule": "constant", "predictor_learning_rate": 0.03}
    settings = {"steps": 160, "preset": "none", "workers": 1, "eval_every": 0, "tensorboard": False, "accel": False}
    spec = spec_of("ppo", trainer=Watched, config=CuriousConfig)
    train(spec, f"{EXAMPLE / 'rooms.py'}:Rooms", config=config, out=tmp_path, **settings)
    np.testing.assert_allclose(rewards[0], 0.5 * (novelties[0] - novelties[0].mean()) / novelties[0].std(), atol=0.02)
    lines = lines_of(tmp_path)
    assert lines[-1]["train/novelty"] < lines[0]["train/novelty"]
