import contextlib

import torch

from small_envs import Counter, source_of
from zoo_core.accel import Accelerator
from zoo_core.api import Policy
from zoo_core.inference.evaluation import Evaluator


class Remembering(Policy):
    """Its memory counts its calls, and it notes what it was given."""

    state_size = 1

    def forward(self, observations, masks, state, noise):
        self.seen.append(state[:, 0].tolist())
        return torch.zeros(len(state), 1, dtype=torch.long), state + 1


def test_a_row_forgets_when_its_episode_ends():
    lengths = iter([9, 1, 3])  # the first is only examined
    source = source_of(lambda: Counter(next(lengths)))
    policy = Remembering(None, source.spaces)
    policy.seen = []
    with contextlib.closing(Evaluator(source, Accelerator(enabled=False), 0, 2, 10)) as evaluator:
        assert evaluator.run(policy, 2).lengths == [1, 3]
    assert policy.seen == [[0, 0], [0, 1], [0, 2]]
