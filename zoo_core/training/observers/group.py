"""The observers of one run. One that fails is dropped with a warning, and the run goes on."""

import logging
from typing import Any

from zoo_core.api import InputError, Observer
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.settings.run import RunSettings

_log = logging.getLogger("zoo")


class Observers:
    def __init__(self, settings: RunSettings) -> None:
        wanted = [
            entry.spec.name if entry.spec.name in settings.observers else entry.qualified_name
            for entry in installed().entries("observer")
            if entry.spec.default and (settings.tensorboard or entry.spec.name != "tensorboard")
        ]
        wanted += [reference for reference in settings.observers if reference not in wanted]
        self.observers = [_build(reference) for reference in wanted]

    def tell(self, method: str, *args: Any) -> None:
        for observer in list(self.observers):
            try:
                getattr(observer, method)(*args)
            except Exception as error:
                self.observers.remove(observer)
                _log.warning(
                    f"The observer {type(observer).__name__} failed in {method}() and is switched off: "
                    f"{type(error).__name__}: {error}"
                )


def _build(reference: Any) -> Observer:
    target = references.find_target("observer", reference)
    observer = target() if isinstance(target, type) else target
    if not isinstance(observer, Observer):
        raise InputError(f"{reference!r} is not an observer. Subclass zoo_core.api.Observer.")
    return observer
