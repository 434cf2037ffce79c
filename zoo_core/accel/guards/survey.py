"""Notes the state of each object that running code can read, before that code has had a chance to change it."""

import array
import gc
import operator
import pickle
import random
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core.accel.guards.bytecode import ANY_USE, AS_TENSOR, Reader, reader_of
from zoo_core.accel.guards.facts import MISSING, PLAIN_TYPES, Fact, cell_stamp, dict_stamp, equal, type_stamp
from zoo_core.accel.torch_internals import MODULE_TABLES

MAX_ITEMS, MAX_BYTES = 4096, 65536
"""The largest container and array that are worth comparing on every call."""
MAX_OBJECTS = 200_000

_LIBRARIES = ("torch", "numpy", "numba")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_RANDOM_TYPES = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_FIXED_LAYOUTS = (Tensor, np.ndarray, np.dtype, torch.dtype, torch.device, slice, range)
_FIXED_CODE = (types.FunctionType, types.GetSetDescriptorType, types.MemberDescriptorType)
_WRAPPERS: tuple[type, ...] = (
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, types.MappingProxyType),
    *(partial, property, staticmethod, classmethod, type({}.keys()), type({}.values()), type({}.items())),
)


def is_library(module: Any) -> bool:
    """Whether the module's own globals are caches and tables that have no bearing on a result."""
    return isinstance(module, str) and (module.partition(".")[0] in _LIBRARIES or module.startswith("zoo_core.accel."))


class Survey:
    """Facts about objects, filed by object, since those that the call itself made must be left out at the end."""

    def __init__(self) -> None:
        self.facts: dict[int, dict[Any, Fact]] = defaultdict(dict)
        self.call_facts: dict[int, Fact] = {}
        """What the call must not change, though others may between calls."""
        self.shared_arrays: dict[int, np.ndarray] = {}
        """Arrays that the code only turns into tensors."""
        self.tensors: dict[int, Tensor] = {}
        self.obstacles: dict[int, str] = {}
        self.torch_state: dict[int, tuple[Any, Any]] = {}
        """Storages and generators, each with a copy."""
        self._children: dict[int, list[int]] = defaultdict(list)
        self._alive: dict[int, Any] = {}
        self._started: set[types.CodeType] = set()
        self._waiting: dict[types.CodeType, dict[types.FunctionType, str]] = defaultdict(dict)
        self._seen: set[tuple[Any, ...]] = set()
        self._pending: list[tuple[Any, Reader, str, frozenset[Any]]] = []

    def visit(self, item: Any, reader: Reader, label: str, *, lasting: bool = False) -> None:
        """Note all that `reader` can reach from `item`. A `lasting` item is known to be older than the call."""
        self._link(None if lasting else item, item, reader, label, reader.uses(label))
        self._drain()

    def start(self, code: types.CodeType) -> None:
        """The closures of functions matter only once their code runs."""
        self._started.add(code)
        for fn, label in self._waiting.pop(code, {}).items():
            self._function(fn, label)
        self._drain()

    def visit_globals(self, scope: dict[str, Any], reader: Reader) -> None:
        self._children[id(None)].append(id(scope))
        for name in reader.globals:
            self._entry(scope, scope, name, reader, name)
        for name in reader.imports:
            self._link(None, sys.modules.get(name), reader, name)
        self._drain()

    def lasting(self) -> list[int]:
        """The objects that were there before the call."""
        found, queue = {id(None): None}, [id(None)]
        for parent in queue:
            fresh = [child for child in dict.fromkeys(self._children[parent]) if child not in found]
            found.update(dict.fromkeys(fresh))
            queue += fresh
        return queue

    def _drain(self) -> None:
        while self._pending:
            if len(self._alive) > MAX_OBJECTS:
                self._pending.clear()
                raise OverflowError(f"it reaches over {MAX_OBJECTS} objects")
            item, reader, label, uses = self._pending.pop()
            self._contents(item, reader, label, uses)
            self._attributes(item, reader, label, *reader.attributes_for(uses))

    def _link(self, owner: Any, item: Any, reader: Reader, label: str, uses: frozenset[Any] = ANY_USE) -> None:
        if type(item) in PLAIN_TYPES or item is MISSING:
            return
        self._alive[id(item)] = item  # So that no id comes to mean two objects.
        self._children[id(owner)].append(id(item))
        if issubclass(type(item), Tensor) and owner is not item and item.grad_fn is None:
            self._keep_memory(item)
        if (key := (id(item), reader, uses)) not in self._seen:
            self._seen.add(key)
            self._pending.append((item, reader, label, uses))

    def _keep_memory(self, tensor: Tensor) -> None:
        if id(tensor) not in self.torch_state:
            with suppress(RuntimeError, ValueError, NotImplementedError):  # Lazy and sparse tensors have no storage.
                self.torch_state[id(tensor)] = tensor.untyped_storage(), tensor.untyped_storage().clone()
                self.tensors[id(tensor)] = tensor

    def _note(self, owner: Any, key: Any, fact: Fact) -> bool:
        """Whether this is the first sight. A later one may already show the call's own work."""
        return self.facts[id(owner)].setdefault(key, fact) is fact

    def _follow(self, owner: Any, key: Any, fact: Fact, item: Any, reader: Reader, uses: frozenset[Any]) -> None:
        self._link(owner if self._note(owner, key, fact) else item, item, reader, fact.label, uses)

    def _entry(self, owner: Any, holder: dict, key: Any, reader: Reader, label: str, named: bool = True) -> Any:
        item = dict.get(holder, key, MISSING)
        if item is MISSING:
            fact = Fact(label, "{1} not in {0}", (holder, key), dict_stamp(holder))
        else:
            fact = equal(label, "{}[{}]", (holder, key), item, dict_stamp(holder))
        self._follow(owner, (id(holder), key), fact, item, reader, reader.uses(key) if named else ANY_USE)
        return item

    def _contents(self, item: Any, reader: Reader, label: str, uses: frozenset[Any]) -> None:
        kind = type(item)
        keys = [use[0] for use in uses] if all(isinstance(use, tuple) for use in uses) else None
        if kind is dict and keys:
            for key in keys:
                self._entry(item, item, key, reader, f"{label}[{key!r}]", named=False)
        elif kind in (list, deque) and keys and all(type(key) is int and -len(item) <= key < len(item) for key in keys):
            for key in keys:
                fact = equal(f"{label}[{key}]", "{}[{}]", (item, key), item[key])
                self._follow(item, key, fact, item[key], reader, ANY_USE)
        elif issubclass(kind, dict | list | tuple | deque | set | frozenset):
            self._container(item, reader, label)
        elif issubclass(kind, np.ndarray | bytearray | array.array | memoryview):
            self._array(item, reader, label, uses)
        elif kind is types.FunctionType:
            if item.__code__ in self._started:
                self._function(item, label)
            else:
                self._waiting[item.__code__][item] = label
        elif issubclass(kind, _WRAPPERS) or kind.__name__ == "_lru_cache_wrapper":
            for part in gc.get_referents(item):
                if not isinstance(part, types.ModuleType):
                    self._link(item, part, reader, label)
        elif issubclass(kind, weakref.ref):
            self._follow(item, "target", equal(label, "{}()", (item,), item()), item(), reader, ANY_USE)
        elif kind is ContextVar:
            value = item.get(MISSING)
            self._follow(item, "value", equal(label, "{}.get({})", (item, MISSING), value), value, reader, ANY_USE)
        elif kind is torch.Generator:
            self.torch_state.setdefault(id(item), (item, item.get_state()))
        elif issubclass(kind, _RANDOM_TYPES) and kind is not random.SystemRandom:
            self.call_facts.setdefault(id(item), unchanged(f"the random state of {label}", pickle.dumps, item))
        elif issubclass(kind, Iterator) and not hasattr(item, "__dict__"):
            self.obstacles[id(item)] = f"uses the iterator `{label}`"

    def _container(self, item: Any, reader: Reader, label: str) -> None:
        base: Any = next(each for each in (dict, list, tuple, deque, set, frozenset) if isinstance(item, each))
        if base.__len__(item) > MAX_ITEMS:
            self.obstacles[id(item)] = f"reads `{label}`, which has over {MAX_ITEMS} items to watch"
            return
        items = tuple(base.__iter__(item))
        first = True
        if base not in (tuple, frozenset):
            # An OrderedDict keeps its order apart from its entries.
            stamped = base is dict and (len(items) < 2 or not isinstance(item, OrderedDict))
            order = tuple(item) if isinstance(item, OrderedDict) else items
            fact = Fact(label, "{1}({0}, {2})", (item, _same_items, order), dict_stamp(item) if stamped else 0)
            first = self._note(item, "items", fact)
        for index, each in enumerate(items):
            if base is dict:
                place = f"{label}[{each!r}]" if type(each) in PLAIN_TYPES else label
                self._entry(item, item, each, reader, place, named=False)
            self._link(item if first else each, each, reader, f"{label}[{index}]")

    def _array(self, item: Any, reader: Reader, label: str, uses: frozenset[Any]) -> None:
        if isinstance(item, np.ndarray):
            self._note(item, "shape", Fact(label, "{}.shape == {}", (item, item.shape)))
            if uses <= {".shape", ".dtype", ".ndim", ".size", AS_TENSOR}:
                if AS_TENSOR in uses:
                    self.shared_arrays[id(item)] = item
                return
            if item.dtype == object:
                for each in item.flat:
                    self._link(item, each, reader, label)
        if np.asarray(item).nbytes > MAX_BYTES:
            self.obstacles[id(item)] = f"reads `{label}` in Python, which is too large to watch; make it a tensor"
        else:
            self._note(item, "bytes", same_bytes(label, item))

    def _function(self, fn: types.FunctionType, label: str) -> None:
        """A frame shows the values of its closure and its defaults, but only the function shows where they are kept."""
        library = is_library(fn.__globals__.get("__name__"))
        reader = _NOTHING if library else reader_of(fn.__code__)
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with suppress(ValueError):  # A variable that is not yet assigned.
                value = cell.cell_contents
                if callable(value) or not library:
                    fact = equal(name, "{}.cell_contents", (cell,), value, cell_stamp(cell))
                    self._follow(fn, id(cell), fact, value, reader, reader.uses(name))
        for name in () if library else ("__defaults__", "__kwdefaults__"):
            if (value := getattr(fn, name)) is not None:
                self._follow(fn, name, equal(label, "{}." + name, (fn,), value), value, reader, ANY_USE)

    def _attributes(self, item: Any, reader: Reader, label: str, names: tuple[str, ...], reflects: bool) -> None:
        kind = type(item)
        if issubclass(kind, type):
            self._class(item, reader)
            return
        holder = _instance_dict(item)
        if issubclass(kind, types.ModuleType):
            library = is_library(item.__name__)
            for name in [*names, *(holder if reflects and not library else ())]:
                # A library may add a name when it is first asked for.
                if name in holder or not library:
                    self._entry(item, holder, name, reader, f"{label}.{name}", named=not reflects)
            return
        if _is_mutable_class(kind):
            self._note(item, "type", Fact(label, "type({}) is {}", (item, kind), type_stamp(item)))
            self._link(None, kind, reader, kind.__name__)
        tables = [holder[name] for name in MODULE_TABLES if name in holder] if issubclass(kind, nn.Module) else []
        slots = [name for each in kind.__mro__ for name in vars(each).get("__slots__", ())] if reflects else []
        for name in [*names, *slots]:
            descriptor = next((vars(each)[name] for each in kind.__mro__ if name in vars(each)), None)
            if isinstance(descriptor, types.MemberDescriptorType | types.GetSetDescriptorType):
                self._slot(item, name, descriptor, reader, f"{label}.{name}")
            elif holder is not _NO_DICT and not (issubclass(kind, Tensor) and descriptor is not None):
                found = self._entry(item, holder, name, reader, f"{label}.{name}")
                for table in tables if found is MISSING and descriptor is None else ():
                    self._entry(item, table, name, reader, f"{label}.{name}")
        if holder is not _NO_DICT and not issubclass(kind, Tensor | types.FunctionType):
            if not issubclass(kind, nn.Module | OrderedDict):
                self._note(item, "dict", Fact(label, "{}.__dict__ is {}", (item, holder)))
            for table in [holder, *tables] if reflects else ():
                self._note(item, id(table), Fact(label, "len({}) == {}", (table, len(table)), dict_stamp(table)))
                for name in list(table):
                    self._entry(
                        item, table, name, _NOTHING if is_library(kind.__module__) else reader, label, named=False
                    )

    def _slot(self, item: Any, name: str, descriptor: Any, reader: Reader, label: str) -> None:
        """An attribute in `__slots__`, or one of a class that is written in C."""
        if name in ("__class__", "__dict__") or isinstance(item, (*_WRAPPERS, *_FIXED_CODE)):
            return
        if isinstance(item, _FIXED_LAYOUTS) and not (name == "grad" and getattr(item, "is_leaf", False)):
            return
        value = _slot_value(descriptor, item)
        if isinstance(value, PLAIN_TYPES) or value is _slot_value(descriptor, item):  # Some are made on request.
            fact = equal(label, "{}({}, {})", (_slot_value, descriptor, item), value)
            self._follow(item, name, fact, value, reader, reader.uses(name))

    def _class(self, kind: type, reader: Reader) -> None:
        for base in filter(_is_mutable_class, kind.__mro__):
            (holder,) = gc.get_referents(vars(base))
            names = list(reader.attributes)
            if not is_library(base.__module__):
                # Operators, calls and loops run special methods without naming them.
                special = [name for name, each in holder.items() if name[:2] == "__" and callable(each)]
                names += [name for name in holder if name[:2] != "__"] if reader.reflects else []
                names += special
            for name in names:
                if name in holder or not is_library(base.__module__):
                    self._entry(kind, holder, name, reader, f"{base.__name__}.{name}", named=not reader.reflects)


_NOTHING = Reader()
_NO_DICT: dict[str, Any] = {}


def same_bytes(label: str, item: Any) -> Fact:
    read = item.tobytes if isinstance(item, np.ndarray) else partial(bytes, item)
    return Fact(label, "{}() == {}", (read, read()))


def unchanged(label: str, read: Callable[[Any], Any], item: Any) -> Fact:
    return Fact(label, "{}({}) == {}", (read, item, read(item)))


def _same_items(container: Any, items: tuple[Any, ...]) -> bool:
    return len(container) == len(items) and all(map(operator.is_, container, items))


def _is_mutable_class(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def _instance_dict(item: Any) -> dict[str, Any]:
    try:
        holder = getattr(type(item), "__getattribute__")(item, "__dict__")  # noqa: B009 (skips `__getattr__`)
    except (AttributeError, TypeError):
        return _NO_DICT
    return holder if isinstance(holder, dict) else _NO_DICT


def _slot_value(descriptor: Any, item: Any) -> Any:
    try:
        return descriptor.__get__(item)
    except Exception:  # Unset, or not available on this object.
        return MISSING
