"""Cheap tests, made on every call, that what a function refers to is still what was traced."""

from collections.abc import Callable, Iterable
from types import CellType
from typing import Any

import numpy as np
from torch import Tensor, nn

from zoo_core.accel.capture.references import PLAIN_TYPES, Link, explore, names_in
from zoo_core.accel.flat import FlatParameters

_MODELESS = (nn.Linear, nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.Identity, nn.ReLU, nn.Tanh, nn.Flatten)


class Guard:
    """Watches the references that lead from `fn` to the tensors it read, their addresses, and its modules' modes.

    It also watches *settings*: plain values that the code names. A change there may be innocent, as in a counter.
    `holds()` tests everything, and `references_hold()` all but the settings.
    """

    def __init__(self, fn: Callable[..., Any], read: list[Tensor], flat: FlatParameters | None) -> None:
        links = list(explore(fn))
        found = _links_to(read, links)
        paths = _with_parents(found)
        # Layers with no tensors of their own, such as activations, count too.
        found += [link for link in links if isinstance(link.item, nn.Module) and link.parent in paths]
        modules = _modules_in_use(fn, links, paths)
        owners = {id(vars(module)) for module in modules}
        modes = [link for link in links if link.key == "training" and id(link.holder) in owners]
        self._references = _with_parents(found + modes)

        names = names_in(fn).union(*map(names_in, modules))
        settings = _with_parents(link for link in links if _is_setting(link, names, owners))
        self._settings = [link for link in settings if link not in self._references]

        tensors = [*read, *[link.item for link in found if isinstance(link.item, Tensor)]]
        tensors += [flat.gradients] if flat else []
        self._facts: list[tuple[Any, ...]] = []
        self._facts += [("{}() == {}", each.data_ptr, each.data_ptr()) for each in dict.fromkeys(tensors)]
        if flat:
            self._facts += [("{}.requires_grad is {}", each, each.requires_grad) for each in flat.parameters]
        self.references_hold = self._compile(self._references)
        self.holds = self._compile(self._references + self._settings)

    def accept_settings(self) -> None:
        """Stop watching the settings that have changed, since they turned out not to matter."""
        self._settings = [link for link in self._settings if self._compile([link])()]
        self.holds = self._compile(self._references + self._settings)

    def _compile(self, links: list[Link]) -> Callable[[], bool]:
        """One generated expression is four times faster than a loop. It holds only our templates and numbered names."""
        scope: dict[str, Any] = {}
        terms = ["True"]
        for template, *objects in [*map(_fact, links), *self._facts]:
            names = [f"v{len(scope) + index}" for index in range(len(objects))]
            scope.update(zip(names, objects, strict=True))
            terms.append(template.format(*names))
        exec(
            f"def holds():\n try: return {' and '.join(terms)}\n except (LookupError, ValueError): return False", scope
        )
        return scope["holds"]


def _fact(link: Link) -> tuple[Any, ...]:
    place = (
        ("{}.cell_contents", link.holder) if isinstance(link.holder, CellType) else ("{}[{}]", link.holder, link.key)
    )
    if isinstance(link.item, float | np.number) and not np.isnan(link.item):
        # A schedule may assign the same number again. The type comes first, since `==` on arrays is elementwise.
        return f"type(now := {place[0]}) is {{}} and now == {{}}", *place[1:], type(link.item), link.item
    return f"{place[0]} is {{}}", *place[1:], link.item


def _links_to(tensors: list[Tensor], links: list[Link]) -> list[Link]:
    """A tensor that no link holds came from `.data` or from an array, and is found by its address."""
    held, wanted = {id(link.item) for link in links}, set(map(id, tensors))
    addresses = {tensor.data_ptr() for tensor in tensors if id(tensor) not in held}
    return [link for link in links if id(link.item) in wanted or (addresses and _address(link.item) in addresses)]


def _address(item: Any) -> int | None:
    if isinstance(item, Tensor):
        return item.data_ptr()
    return item.ctypes.data if isinstance(item, np.ndarray) else None


def _with_parents(links: Iterable[Link]) -> list[Link]:
    """The links and all that lead to them, but for those in tuples, which cannot change."""
    found: dict[Link, None] = {}
    link: Link | None
    for link in links:
        while link is not None:
            found[link] = None
            link = link.parent
    return [link for link in found if not isinstance(link.holder, tuple)]


def _modules_in_use(fn: Any, links: list[Link], paths: list[Link]) -> list[nn.Module]:
    """The modules whose mode could matter: those that hold a tensor that was read, or have no parameters to read."""
    on_path = {id(link.item) for link in paths}
    modules = [each for each in (fn, getattr(fn, "__self__", None)) if isinstance(each, nn.Module)]
    for link in links:
        if isinstance(link.item, nn.Module) and (id(link.item) in on_path or not link.item._parameters):
            modules.append(link.item)
    return [module for module in modules if type(module) not in _MODELESS]


def _is_setting(link: Link, names: set[str], owners: set[int]) -> bool:
    if not isinstance(link.item, PLAIN_TYPES) or link.key not in names or link.key == "training":
        return False
    return link.parent is None or not isinstance(link.parent.item, nn.Module) or id(link.holder) in owners
