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


def restored(first, second, folder):
    owners = [Stateful(), Stateful()]
    for owner, values in zip(owners, (first, second), strict=True):
        vars(owner).update(values, saved=tuple(values))
    owners[1].load_state_dict(through_a_file(owners[0], folder))
    return owners[1]


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (np.array([0.5, 1.5]), np.zeros(2, int)),
        (np.array([0.1, 0.2]), np.zeros(2, np.float32)),
        (torch.tensor([0.5, 1.5]), torch.zeros(2, dtype=torch.int64)),
        (torch.tensor(0.5), torch.tensor(0)),
    ],
)
def test_an_array_whose_dtype_has_changed_is_not_rounded(trained, new, tmp_path):
    mean = restored({"mean": trained}, {"mean": new}, tmp_path).mean
    assert (mean.tolist(), mean.dtype) == (trained.tolist(), trained.dtype)


@pytest.mark.parametrize("library", [np, torch])
def test_attributes_that_began_as_one_array_come_back_apart_if_they_have_parted(library, tmp_path):
    ones, zeros = library.ones(2), library.zeros(2)
    apart = restored({"mean": ones, "best": 2 * ones}, {"mean": zeros, "best": zeros}, tmp_path)
    assert (apart.mean.tolist(), apart.best.tolist()) == ([1, 1], [2, 2])
    together = restored({"mean": ones, "best": ones}, {"mean": zeros, "best": zeros}, tmp_path)
    assert together.mean is together.best


def test_a_deque_keeps_its_limit_wherever_it_is(tmp_path):
    trained = {"each": [deque([1, 2], 2)], "by_key": {"a": deque([3], 1)}, "late": deque([4], 1)}
    owner = restored(trained, {"each": [deque(maxlen=2)], "by_key": {}, "late": None}, tmp_path)
    for recent in (found := [owner.each[0], owner.by_key["a"], owner.late]):
        recent.append(9)
    assert list(map(list, found)) == [[2, 9], [9], [9]]
