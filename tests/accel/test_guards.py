"""Whatever Python state a function reads or changes, each call gives what plain PyTorch gives."""

import array
import cProfile
import ctypes
import functools
import gc
import itertools
import os
import random
import sys
import threading
import time
import weakref
from collections import OrderedDict, defaultdict, deque
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType, ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.accel.capture.traced import MAX_VERSIONS
from zoo_core.accel.guards import facts
from zoo_core.nets import Adam

X = np.array([[1, -2], [3, 4]], np.float32)
SCALE = 1.0


def warmed(fn):
    """After 17 calls the next self-check is far off, so only a guard can notice a change."""
    fast = Accelerator().function(fn)
    for _ in range(17):
        fast(X)
    assert fast.traced
    return fast


@dataclass(slots=True)
class Slotted:
    scale: float = 1.0


def world():
    class Base:
        shared = 1.0

        def inherited(self):
            return self.own

    class World(Base):
        def __getitem__(self, index):
            return self.items[index]

        @property
        def derived(self):
            return self.own * 2

        def inherited(self):
            return super().inherited()

    w = World()
    w.own, w.items, w.table, w.queue, w.flags = 1.0, [1.0, 2.0], {"a": 1.0}, deque([1.0]), {"a"}
    w.array, w.packed, w.slotted, w.foreign = np.ones(2), array.array("d", [1]), Slotted(), ctypes.c_double(1)
    w.nested, w.ordered = ({"a": [SimpleNamespace(scale=1.0)]},), OrderedDict(a=1.0, b=2.0)
    w.view, w.local, w.context = MappingProxyType(w.table), threading.local(), ContextVar("scale", default=1.0)
    w.module, w.weak, w.activation = ModuleType("settings"), weakref.ref(w), torch.tanh
    w.local.scale = w.module.scale = 1.0
    w.cached = functools.cache(lambda: SimpleNamespace(scale=1.0))
    w.cached()
    w.net, w.zero, w.tensors = nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(2.0)), 0.0, deque([torch.ones(())])
    nn.init.eye_(w.net[0].weight)
    return w


def helper(x, w):
    return x * w.own


def set_global(w):
    global SCALE
    SCALE += 1


# What the function computes, and a change that alters the result.
READS = {
    "attribute": (lambda x, w: x * w.own, "w.own = 1.000001"),
    "list item": (lambda x, w: x * w.items[0], "w.items[0] = 3.0"),
    "last item": (lambda x, w: x * w.items[-1], "w.items.append(3.0)"),
    "list length": (lambda x, w: x * len(w.items), "w.items.pop()"),
    "whole list": (lambda x, w: x * torch.tensor(w.items), "w.items.reverse()"),
    "dict item": (lambda x, w: x * w.table["a"], "w.table['a'] = 3.0"),
    "absent key": (lambda x, w: x * w.table.get("b", 1.0), "w.table['b'] = 3.0"),
    "dict order": (lambda x, w: x * next(iter(w.ordered.values())), "w.ordered.move_to_end('a')"),
    "dict view": (lambda x, w: x * w.view["a"], "w.table['a'] = 3.0"),
    "deque": (lambda x, w: x * w.queue[0], "w.queue.appendleft(3.0)"),
    "tensor in a deque": (lambda x, w: x * w.tensors[0], "w.tensors[0] = torch.zeros(())"),
    "set": (lambda x, w: x * ("a" in w.flags), "w.flags.clear()"),
    "nested": (lambda x, w: x * w.nested[0]["a"][0].scale, "w.nested[0]['a'][0].scale = 3.0"),
    "array element": (lambda x, w: x * w.array[0], "w.array[0] = 3"),
    "computed in NumPy": (lambda x, w: x * torch.as_tensor(np.exp(w.array)), "w.array[0] = 3"),
    "array copied": (lambda x, w: x * torch.tensor(w.array, dtype=torch.float32), "w.array[0] = 3"),
    "array both ways": (lambda x, w: x * torch.from_numpy(w.array) * w.array.sum(), "w.array[0] = 3"),
    "array module": (lambda x, w: x * w.packed[0], "w.packed[0] = 3"),
    "slot": (lambda x, w: x * w.slotted.scale, "w.slotted.scale = 3.0"),
    "ctypes": (lambda x, w: x * w.foreign.value, "w.foreign.value = 3.0"),
    "class attribute": (lambda x, w: x * w.shared, "type(w).__base__.shared = 3.0"),
    "shadowed by a subclass": (lambda x, w: x * w.shared, "type(w).shared = 3.0"),
    "shadowed by the object": (lambda x, w: x * w.shared, "w.shared = 3.0"),
    "class swapped": (lambda x, w: x * w.shared, "w.__class__ = type('Other', (type(w),), {'shared': 3.0})"),
    "dict swapped": (lambda x, w: x * w.own, "w.__dict__ = {'own': 3.0}"),
    "property": (lambda x, w: x * w.derived, "w.own = 3.0"),
    "super": (lambda x, w: x * w.inherited(), "w.own = 3.0"),
    "method replaced": (lambda x, w: x * w.inherited(), "type(w).inherited = lambda self: 3.0"),
    "special method": (lambda x, w: x * w[0], "w.items[0] = 3.0"),
    "alias": (lambda x, w: x * (other := w).own * other.shared, "w.shared = 3.0"),
    "comprehension": (lambda x, w: x * w.shared * sum([w.own for _ in "a"]), "w.own = 3.0"),
    "helper": (lambda x, w: helper(x, w), "w.own = 3.0"),
    "absent attribute": (lambda x, w: x * getattr(w, "extra", 1.0), "w.extra = 3.0"),
    "computed name": (lambda x, w: x * getattr(w.module, "SCALE".lower()), "w.module.scale = 3.0"),
    "computed slot": (lambda x, w: x * getattr(w.slotted, "SCALE".lower()), "w.slotted.scale = 3.0"),
    "__dict__": (lambda x, w: x * w.local.__dict__["SCALE".lower()] * (sys.maxsize > 0), "w.local.scale = 3.0"),
    "vars": (lambda x, w: x * sum(vars(w.nested[0]["a"][0]).values()), "w.nested[0]['a'][0].more = 3.0"),
    "global": (lambda x, w: x * SCALE, "set_global(w)"),
    "module attribute": (lambda x, w: x * w.module.scale, "w.module.scale = 3.0"),
    "environment": (lambda x, w: x * float(os.getenv("ZOO_TEST_SCALE")), "os.environ['ZOO_TEST_SCALE'] = '3'"),
    "thread local": (lambda x, w: x * w.local.scale, "w.local.scale = 3.0"),
    "context variable": (lambda x, w: x * w.context.get(), "w.context.set(3.0)"),
    "weak reference": (lambda x, w: x * w.weak().own, "w.own = 3.0"),
    "cached object": (lambda x, w: x * w.cached().scale, "w.cached().scale = 3.0"),
    "function": (lambda x, w: w.activation(x), "w.activation = torch.relu"),
    "sign of zero": (lambda x, w: x / w.zero, "w.zero = -0.0"),
    "type of number": (lambda x, w: x.long() * w.own / 2 + isinstance(w.own, int), "w.own = 1"),
    "layer's setting": (lambda x, w: w.net(x), "w.net[1].negative_slope = 3.0"),
    "layer added": (lambda x, w: w.net(x), "w.net.append(nn.Tanh())"),
    "forward replaced": (lambda x, w: w.net(x), "w.net[1].forward = torch.tanh"),
    "hook": (lambda x, w: w.net(x), "w.net[0].register_forward_hook(lambda _, x, y: y * 3)"),
    "pre-hook": (lambda x, w: w.net(x), "w.net.register_forward_pre_hook(lambda _, x: x[0] * 3)"),
    "parameters": (lambda x, w: x * sum(p.sum() for p in w.net.parameters()), "w.net.append(nn.LayerNorm(2))"),
}


@pytest.mark.parametrize("stamps", {facts._HAS_STAMPS, False})
@pytest.mark.parametrize("case", READS)
def test_the_next_call_sees_any_change(case, stamps, monkeypatch):
    monkeypatch.setattr(facts, "_HAS_STAMPS", stamps)
    monkeypatch.setenv("ZOO_TEST_SCALE", "1")
    (read, change), w = READS[case], world()
    fn = functools.partial(read, w=w)
    fast = warmed(fn)
    before = fast(X)
    assert fast.guard_for(X)()
    exec(change, globals(), {"w": w})
    after = fast(X)
    assert not np.array_equal(after, before)
    np.testing.assert_allclose(after, Accelerator(enabled=False).function(fn)(X), rtol=2e-7)
    assert fast.traced


def test_a_closure_variable_is_watched_and_holds_says_so():
    scale = 2.0
    fast = warmed(lambda x: x * scale)
    holds = fast.guard_for(X)
    scale = float("2")
    assert holds()
    scale = 3.0
    assert not holds()
    assert fast.guard_for(X) is None
    assert fast(X)[0, 0] == 3
    assert fast.guard_for(X)()


def test_changes_to_what_is_not_read_cost_no_trace():
    w = world()
    fast = warmed(lambda x: x * w.own * w.table["a"] * w.items[0] * torch.from_numpy(w.array) * w.array.shape[0])
    holds = fast.guard_for(X)
    for step in range(12):
        w.steps = w.table["b"] = w.items[1] = w.array[0] = step
        assert holds()
        assert fast(X)[0, 0] == 2 * step
    w.own = 2.0
    assert not holds()


def test_a_namesake_on_another_object_costs_no_trace():
    class Trainer:
        def __init__(self):
            self.config, self.weight = SimpleNamespace(weight=2.0), 1.0

        def loss(self, x):
            config = self.config
            return x * config.weight

    trainer = Trainer()
    holds = warmed(trainer.loss).guard_for(X)
    trainer.weight = 3.0
    assert holds()
    trainer.config.weight = 3.0
    assert not holds()


def test_a_value_that_keeps_changing_is_named_once(caplog):
    w = world()
    fast = Accelerator().function(lambda x: x * w.own)
    for w.own in range(2 * MAX_VERSIONS):
        assert fast(X)[0, 0] == w.own
    (message,) = caplog.messages
    assert "keeps changing (`w.own`)" in message


def count(x, w):
    w.own += 1
    return x * w.own


def count_in_numpy(x, w):
    w.array += 1
    return x * torch.from_numpy(w.array)


def count_on_the_class(x, w):
    type(w).shared += 1
    return x * w.shared


def count_then_branch(x, w):
    w.tensors[0] += 1
    return x * w.tensors[0].item()


def reseed(x, w):
    torch.manual_seed(int(w.own))
    return x


EFFECTS = {
    "counter": (count, "`w.own`"),
    "array": (count_in_numpy, "`w.array`"),
    "class": (count_on_the_class, "shared`"),
    "tensor": (count_then_branch, "runs in plain PyTorch"),
    "log": (lambda x, w: x * (w.items.append(0) or len(w.items)), "`w.items`"),
    "new keys": (lambda x, w: x * len(w.tally[len(w.tally)]), "`w.tally`"),
    "kept tensor": (lambda x, w: setattr(w, "last", x * 2) or x, "`w.last`"),
    "iterator": (lambda x, w: x * next(w.counter), "`w.counter`"),
    "generator": (lambda x, w: x * next(w.stream), "`w.stream`"),
    "NumPy generator": (lambda x, w: x * w.random.random(), "random state"),
    "np.random": (lambda x, w: x * np.random.rand(), "random state"),
    "random": (lambda x, w: x * random.random(), "random"),
    "fresh entropy": (lambda x, w: x * (np.random.default_rng().random() < 2), "runs in plain PyTorch"),
    "seed": (reseed, "seeds"),
    "print": (lambda x, w: print("called") or x, "print()"),
    "clock": (lambda x, w: x * (time.time() > 0), "time()"),
}


@pytest.mark.parametrize("case", EFFECTS)
def test_side_effects_happen_once_a_call_and_are_named(case, caplog, capsys):
    fn, cause = EFFECTS[case]

    def run(enabled):
        w = world()
        w.counter, w.stream, w.random = itertools.count(), (n for n in range(99)), np.random.default_rng(0)
        w.tally = defaultdict(list)
        np.random.seed(0)
        random.seed(0)
        fast = Accelerator(enabled).function(functools.partial(fn, w=w))
        return [fast(X).tolist() for _ in range(9)], len(w.tally), capsys.readouterr().out

    assert run(True) == run(False)
    (message,) = caplog.messages
    assert cause in message


def test_a_cache_that_fills_once_and_a_mode_that_is_restored_still_trace(caplog):
    net, cache = nn.Dropout(), {}

    def fn(x):
        if "scale" not in cache:
            cache["scale"] = torch.tensor(2.0)
        y = net.eval()(x)
        net.train()
        return y * cache["scale"]

    np.testing.assert_array_equal(warmed(fn)(X), 2 * X)
    assert not caplog.records


def test_a_type_that_pytorch_spells_out_at_run_time_is_no_side_effect():
    """PyTorch 2.7 does so in `autograd.grad`. A first call in plain PyTorch would round unlike a resumed run's."""
    scope = {"__name__": "torch.stand_in", "Fresh": type("Fresh", (), {})}
    exec("import typing, typing_extensions\ndef double(x): return typing.cast(typing.List[Fresh], x) * 2", scope)
    fast = Accelerator().function(scope["double"])
    fast(X)
    assert fast.traced


def test_a_cached_property_is_traced_from_the_first_call():
    class Layout:
        @functools.cached_property
        def scale(self):
            return [2.0]

    layout = Layout()
    fast = Accelerator().function(lambda x: x * layout.scale[0])
    assert fast(X)[0, 0] == 2
    assert fast.traced
    layout.scale[0] = 3.0
    assert fast(X)[0, 0] == 3


def test_the_usual_call_tells_apart_arguments_that_look_alike():
    def fn(pair, named, scale):
        return pair[0] * len(pair) + next(iter(named.values())) / scale, isinstance(pair, list)

    usual = (X, None), {"a": X, "b": -X}, 0.0
    fast, eager = Accelerator().function(fn), Accelerator(enabled=False).function(fn)
    for position, other in [
        (0, (X, None, None)),
        (0, [X, None]),
        (0, (X[:1], None)),
        (0, (X.astype(float), None)),
        (0, (torch.tensor(X), X)),
        (1, {"b": -X, "a": X}),
        (2, -0.0),
    ]:
        for args in [usual] * 5 + [(*usual[:position], other, *usual[position + 1 :])] * 5:
            for found, expected in zip(fast(*args), eager(*args), strict=True):
                np.testing.assert_array_equal(found, expected, strict=True)
    assert fast.traced


def test_a_flag_that_is_set_again_is_set_on_each_call():
    state = SimpleNamespace(used=True)
    fast = warmed(lambda x: setattr(state, "used", True) or x)
    state.used = False
    fast(X)
    assert state.used


@pytest.mark.parametrize("large", [list(range(5000)), np.arange(10_000.0)])
def test_what_is_too_large_to_watch_runs_in_plain_pytorch(large, caplog):
    fast = Accelerator().function(lambda x: x * max(large))
    for large[0] in range(20_000, 20_004):
        assert fast(X)[0, 0] == large[0]
    assert "`large`" in caplog.text


def test_state_inside_an_extension_is_caught_by_the_periodic_check(caplog):
    read = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p)(
        ctypes.cast(ctypes.CDLL(None).atof, ctypes.c_void_p).value
    )
    memory = ctypes.create_string_buffer(b"1")
    address = ctypes.c_char_p(ctypes.addressof(memory))
    call = functools.partial(read, address)
    fast = warmed(lambda x: x * call())
    holds = fast.guard_for(X)
    memory.value = b"3"
    assert [fast(X)[0, 0] for _ in range(16)][-1] == 3
    assert "Python value that has changed" in caplog.text
    assert not holds()


def test_a_profiler_keeps_running():
    with cProfile.Profile() as profile:
        warmed(lambda x: x + 1)
        assert sys.version_info >= (3, 12) or sys.getprofile() is profile


class Learner:
    def loss(self, x):
        return x * x.max().item()


class Child(Learner):
    pass


@pytest.mark.parametrize(
    ("fn", "name"),
    [
        (functools.partial(functools.partial(Learner.loss, None)), "Learner.loss runs"),
        (Child().loss, "Child.loss runs"),
        (lambda x: x * x.max().item(), "The lambda at test_guards.py:"),
    ],
)
def test_a_warning_names_the_function(fn, name, caplog):
    Accelerator().function(fn)(X)
    assert caplog.messages[0].startswith(name)


def test_a_warning_names_the_layer(caplog):
    class Peeking(nn.Module):
        def forward(self, x):
            return x * x.max().item()

    Accelerator().function(nn.Sequential(nn.Tanh(), Peeking()))(X)
    assert caplog.messages[0].startswith("Sequential runs")
    assert "in the layer Peeking" in caplog.messages[0]


def test_a_hook_on_a_parameter_is_seen_at_once():
    weight = nn.Parameter(torch.ones(1))
    flat = FlatParameters([weight])
    fast = Accelerator().gradient(lambda x: (weight * x).sum(), flat)
    for _ in range(17):
        fast(X)
    weight.register_hook(lambda gradient: gradient * 2)
    fast(X)
    assert flat.gradients.item() == 12


def trained(make_step):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
    step = make_step(net, lambda x: net(x).square().mean())
    for _ in range(8):
        step()
    return nn.utils.parameters_to_vector(net.parameters())


def plain(net, loss):
    optimizer = torch.optim.Adam(net.parameters(), 0.1)
    return lambda: (optimizer.zero_grad(), loss(torch.tensor(X)).backward(), optimizer.step())


@pytest.mark.parametrize("enabled", [True, False])
def test_a_pytorch_optimizer_may_clear_the_gradients_first(enabled):
    def mixed(net, loss):
        learn = Accelerator(enabled).gradient(loss, FlatParameters(net.parameters()))
        optimizer = torch.optim.Adam(net.parameters(), 0.1)
        return lambda: (optimizer.zero_grad(), learn(X), optimizer.step())

    torch.testing.assert_close(trained(mixed), trained(plain))


@pytest.mark.parametrize("owner", ["net", "optimizer"])
def test_our_adam_learns_from_backward_after_zero_grad(owner):
    def mixed(net, loss):
        optimizer = Adam(net.parameters())
        clear = net.zero_grad if owner == "net" else optimizer.zero_grad
        return lambda: (clear(), loss(torch.tensor(X)).backward(), optimizer.step(0.1))

    torch.testing.assert_close(trained(mixed), trained(plain))


def test_a_parameter_that_backward_missed_keeps_no_old_gradient():
    net = nn.Linear(1, 1)
    optimizer = Adam(net.parameters())
    optimizer.parameters.gradients.fill_(5)
    net.zero_grad()
    net.bias.sum().backward()
    assert optimizer.step(0.1) == 1


def test_our_adam_follows_freezing_and_thawing():
    net = nn.Linear(1, 1)
    net.bias.requires_grad_(False)
    optimizer = Adam(net.parameters())
    learn = Accelerator().gradient(lambda: net.weight.sum() + net.bias.sum(), optimizer.parameters)
    for trainable in (False, True, False):
        net.bias.requires_grad_(trainable)
        before = net.bias.item()
        learn()
        optimizer.step(0.1)
        assert (net.bias.item() < before) == trainable


def test_a_collection_during_the_first_call_is_not_taken_for_the_functions_work():
    times, thresholds = [], gc.get_threshold()
    gc.callbacks.append(lambda *_: times.append(time.perf_counter()))
    gc.set_threshold(1)
    try:
        fast = Accelerator().function(lambda x: [[x + n] for n in range(3)])
        fast(np.ones(2, np.float32))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert times
    assert fast.traced
    assert gc.isenabled()


def test_the_debug_log_names_the_value_that_made_a_function_compile_again(caplog):
    settings = SimpleNamespace(gain=2.0)
    fast = Accelerator().function(lambda x: x * settings.gain)
    with caplog.at_level("DEBUG", "zoo"):
        fast(X)
        settings.gain = 3.0
        fast(X)
    (message,) = [message for message in caplog.messages if "compiled again" in message]
    assert "gain` has changed" in message
