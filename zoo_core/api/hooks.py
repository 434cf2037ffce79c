"""The hooks. They only register things; none is called while training."""

from collections.abc import Iterable

import pluggy

from zoo_core.api.specs import (
    AlgorithmSpec,
    CallbackSpec,
    EncoderSpec,
    EnvFactorySpec,
    EnvPackageSpec,
    ExecutorSpec,
    ObserverSpec,
    PreprocessorSpec,
)

API_VERSION = 1
"""The newest plugin API that this core speaks. A manifest states its own as a literal `API_VERSION`."""

hookimpl = pluggy.HookimplMarker("zoo")
"""Marks a function in a plugin's manifest, such as `zoo_algorithms`, as one that registers pieces."""
_hookspec = pluggy.HookspecMarker("zoo")


@_hookspec
def zoo_algorithms() -> Iterable[AlgorithmSpec]:
    """Algorithms for `zoo train`."""
    return ()


@_hookspec
def zoo_preprocessors() -> Iterable[PreprocessorSpec]:
    """Preprocessors for `--preprocess`, and the environments that each is chosen for."""
    return ()


@_hookspec
def zoo_env_factories() -> Iterable[EnvFactorySpec]:
    """Ways to make environments, for `--env-factory`."""
    return ()


@_hookspec
def zoo_env_packages() -> Iterable[EnvPackageSpec]:
    """Packages of environments, so that their ids work with no prefix."""
    return ()


@_hookspec
def zoo_encoders() -> Iterable[EncoderSpec]:
    """Networks for `--set encoder=NAME`."""
    return ()


@_hookspec
def zoo_executors() -> Iterable[ExecutorSpec]:
    """Places to run workers, for `--executor`."""
    return ()


@_hookspec
def zoo_observers() -> Iterable[ObserverSpec]:
    """Receivers of a run's figures, for `--observer`."""
    return ()


@_hookspec
def zoo_callbacks() -> Iterable[CallbackSpec]:
    """Code that steers a run, for `--callback`."""
    return ()
