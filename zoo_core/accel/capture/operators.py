"""What the recorder must know of an operator, whether it is PyTorch's or one of ours."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from zoo_core.accel.torch_internals import written_arguments


class Untraceable(BaseException):
    """Abandons a recording. Not an Exception, so that the function being recorded cannot swallow it."""


class Operator(NamedTuple):
    name: str
    call: Callable[..., Any]
    writes: tuple[tuple[int, str], ...] = ()
    """The position and name of each argument that it changes."""
    is_view: bool = False
    is_random: bool = False
    shape_follows_data: bool = False

    @staticmethod
    @cache
    def of(op: Any) -> "Operator":
        name, changes_view = op.overloadpacket.__name__, torch.Tag.inplace_view in op.tags
        writes = () if changes_view else written_arguments(op)
        if name == "native_batch_norm":  # Its schema does not admit that it updates the running statistics.
            writes = ((3, "running_mean"), (4, "running_var"))
        is_random, follows_data = (tag in op.tags for tag in _TAGS)
        return Operator(
            name if op.namespace == "aten" else str(op), op, writes, op.is_view or changes_view, is_random, follows_data
        )

    def written(self, args: tuple, kwargs: dict[str, Any]) -> list[Tensor]:
        """The tensors that a call changes."""
        if self.name == "native_batch_norm" and not args[5]:
            return []
        return list(tensors_in([args[n] if n < len(args) else kwargs.get(name) for n, name in self.writes]))

    def products(self, result: Any, args: tuple, kwargs: dict[str, Any]) -> list[Tensor]:
        """A call's results, and then any other tensors that it changed."""
        results = list(tensors_in(result))
        return results + [each for each in self.written(args, kwargs) if not any(each is other for other in results)]


_TAGS = (torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape)


def tensors_in(tree: Any) -> Iterator[Tensor]:
    if isinstance(tree, Tensor):
        yield tree
    elif isinstance(tree, tuple | list | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from tensors_in(item)


def map_tensors(change: Callable[[Tensor], Any], tree: Any) -> Any:
    """The same tree, in lists and dicts, with each tensor changed, in the order of `tensors_in`."""
    if isinstance(tree, dict):
        return {key: map_tensors(change, item) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        return [map_tensors(change, item) for item in tree]
    return change(tree) if isinstance(tree, Tensor) else tree
