"""What a manifest registers. A spec names heavy code by string, so listing plugins imports none of it."""

from dataclasses import dataclass
from typing import Any, Literal

Target = str | Any
"""`"package.module:attribute"`, or the object itself for a piece that is not packaged."""


@dataclass(frozen=True, kw_only=True)
class Supports:
    """What an algorithm can do. The core refuses the rest before training, and `zoo check` tests the claims."""

    actions: tuple[Literal["discrete", "continuous", "composite"], ...] = ("discrete", "continuous", "composite")
    """`discrete` is one choice, `continuous` only real numbers, `composite` several choices or a mix."""
    images: bool = True
    """Whether it takes images."""
    masks: bool = False
    """Whether it honours action masks."""
    recurrence: bool = False
    """Whether the config has a `recurrent` switch."""
    unbounded_actions: bool = True
    """Whether it takes real actions that have no finite bounds."""
    workers: bool = True
    """Whether it can spread its work over workers."""
    reproducible: Literal["always", "one-worker", "never"] = "always"
    """When the same seed gives the same run, bit for bit."""
    offline: bool = False
    """Whether it learns from `context.dataset` alone. Its budget then counts updates."""


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str
    """What users call it."""
    summary: str = ""
    """One line for `zoo list`."""


@dataclass(frozen=True, kw_only=True)
class AlgorithmSpec(Spec):
    """Registers an algorithm. Its `trainer`, `policy` and `config` are each a class or `"package.module:Class"`."""

    trainer: Target
    policy: Target
    config: Target
    supports: Supports = Supports()
    presets: str | None = None
    """`"package:file.toml"`, a file of tuned settings inside the package."""
    sb3: Target | None = None
    """An `SB3Mapping`, if Stable-Baselines3 has this algorithm too."""


@dataclass(frozen=True, kw_only=True)
class PreprocessorSpec(Spec):
    """Registers a `Preprocessor`.

    With neither `ids` nor `rule`, it is used only when it is asked for. Otherwise it is chosen for the environments
    that pass whichever of the two it has.
    """

    target: Target
    ids: tuple[str, ...] = ()
    """Shell-style patterns of environment ids."""
    rule: Target | None = None
    """A function of the raw environment that says whether this preprocessor suits it."""
    matches: str = ""
    """What `ids` and `rule` choose, in words, for `zoo list`."""


@dataclass(frozen=True, kw_only=True)
class EnvFactorySpec(Spec):
    """Registers an `EnvFactory`."""

    target: Target
    rule: Target | None = None
    """A function of the `EnvRequest` that says whether to use this factory when the user names none."""


@dataclass(frozen=True, kw_only=True)
class EnvPackageSpec(Spec):
    """Registers a package of environments, which is imported when one of its ids is asked for."""

    target: str
    """`"module"` to import, or `"module:function"` to call, so that it registers them."""
    ids: tuple[str, ...] = ()
    """Shell-style patterns of its ids."""
    install: str = ""
    """The command that installs it."""


@dataclass(frozen=True, kw_only=True)
class EncoderSpec(Spec):
    """Registers a network for the `encoder` setting."""

    target: Target
    """A function or a class that takes the `ObservationLayout` and the `NetworkConfig`, and returns an `nn.Module`."""


@dataclass(frozen=True, kw_only=True)
class ExecutorSpec(Spec):
    """Registers an `Executor`."""

    target: Target


@dataclass(frozen=True, kw_only=True)
class ObserverSpec(Spec):
    """Registers an `Observer`."""

    target: Target
    default: bool = False
    """Whether every run gets it without asking."""
    uses_network: bool = False
    """Whether it may send the run elsewhere. A downloaded run then does not get it just by naming it."""


@dataclass(frozen=True, kw_only=True)
class CallbackSpec(Spec):
    """Registers a `Callback`."""

    target: Target
    """A subclass of `Callback`. It is called with the arguments in `NAME(key=value)`."""
