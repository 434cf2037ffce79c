import random
from collections import defaultdict, deque, namedtuple

import numpy as np
import pytest
import torch
from torch import nn

from zoo_core.api import InputError, Stateful
from zoo_core.storage.checkpoints import read_state, write_state

Pair = namedtuple("Pair", "rng count")


class Everything(Stateful):
    saved = ("log_alpha", "parameter", "recent", "generator", "python", "modules", "named", "pair", "visits", "rows")

    def __init__(self):
        self.log_alpha, self.parameter = torch.zeros(1, requires_grad=True), nn.Parameter(torch.zeros(()))
        self.recent, self.visits = deque(maxlen=3), defaultdict(list)
        self.generator, self.python = torch.Generator().manual_seed(0), random.Random(0)
        self.modules, self.named = [nn.Linear(1, 1), nn.Linear(1, 1)], {"inner": [nn.Parameter(torch.zeros(2))]}
        self.pair, self.rows = Pair(np.random.default_rng(0), 0), [np.zeros(1)] * 2

    def tensors(self):
        return [self.log_alpha, self.parameter, self.modules[1].weight, self.named["inner"][0]]

    def advance(self):
        for tensor in self.tensors():
            tensor.data = torch.rand(tensor.shape, generator=self.generator) + (tensor.data if self.recent else 0)
        self.recent.append(self.python.random())
        self.visits[self.pair.count].append(self.pair.rng.random())
        self.pair = self.pair._replace(count=self.pair.count + 1)
        self.rows = [self.rows[0] + 1, self.rows[1] + 2]
        return [each.tolist() for each in (*self.tensors(), *self.rows)], list(self.recent), dict(self.visits)


def through_a_file(owner, folder):
    write_state(folder / "state.zip", owner.state_dict())
    return read_state(folder / "state.zip")


def test_what_an_author_would_name_resumes_in_place(tmp_path):
    first, second = Everything(), Everything()
    for _ in range(4):
        first.advance()
    held = second.tensors()
    second.load_state_dict(through_a_file(first, tmp_path))
    assert second.advance() == first.advance()
    assert all(old is new and new.requires_grad for old, new in zip(held, second.tensors(), strict=True))


@pytest.mark.parametrize("modules", [[], [nn.Linear(1, 1)], None])
def test_modules_that_a_new_trainer_lacks_are_not_replaced_by_their_weights(modules, tmp_path):
    second = Everything()
    second.modules = modules
    with pytest.raises(InputError, match=r"`modules` has 2 items.*__init__"):
        second.load_state_dict(through_a_file(Everything(), tmp_path))


def test_also_saved_adds_up_and_may_be_missing_from_an_older_checkpoint():
    class Base(Stateful):
        saved, also_saved = ("a",), ("b",)
        a, b, c, d = 1, 2, 3, 4

    class Extended(Base):
        also_saved = ("c",)

    class Replaced(Extended):
        saved = ("d",)

    assert (Extended().state_dict(), Replaced().state_dict()) == ({"a": 1, "b": 2, "c": 3}, {"d": 4, "b": 2, "c": 3})
    (owner := Extended()).load_state_dict({"a": 10, "b": 20})
    assert (owner.a, owner.b, owner.c) == (10, 20, 3)
