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
    masks: bool = False
    recurrence: bool = False
    """Whether the config has a `recurrent` switch."""
    unbounded_actions: bool = True
    workers: bool = True
    """Whether it can spread its work over workers."""
    reproducible: Literal["always", "one-worker", "never"] = "always"
    offline: bool = False
    """Whether it learns from `context.dataset` alone. Its budget then counts updates."""


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str
    summary: str = ""


@dataclass(frozen=True, kw_only=True)
class AlgorithmSpec(Spec):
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
    """With neither `ids` nor `rule`, a preprocessor is used only when asked for. With both, both must hold."""

    target: Target
    ids: tuple[str, ...] = ()
    """Shell-style patterns of environment ids."""
    rule: Target | None = None
    """A function of the raw environment that says whether this preprocessor suits it."""
    matches: str = ""
    """`ids` and `rule` in words."""


@dataclass(frozen=True, kw_only=True)
class EnvFactorySpec(Spec):
    target: Target
    rule: Target | None = None
    """A function of the `EnvRequest` that says whether to use this factory when the user names none."""


@dataclass(frozen=True, kw_only=True)
class EnvPackageSpec(Spec):
    """A package whose ids Gymnasium knows only once it has been loaded."""

    target: str
    """`"module"` to import, or `"module:function"` to call, so that it registers them."""
    ids: tuple[str, ...] = ()
    """Shell-style patterns of its ids."""
    install: str = ""
    """The command that installs it."""


@dataclass(frozen=True, kw_only=True)
class EncoderSpec(Spec):
    target: Target
    """Called with the `ObservationLayout` and the `NetworkConfig`; gives an `nn.Module`."""


@dataclass(frozen=True, kw_only=True)
class ExecutorSpec(Spec):
    target: Target


@dataclass(frozen=True, kw_only=True)
class ObserverSpec(Spec):
    target: Target
    default: bool = False
    """Whether every run gets it without asking."""
    uses_network: bool = False
    """Whether it may send the run elsewhere. A downloaded run then does not get it just by naming it."""


@dataclass(frozen=True, kw_only=True)
class CallbackSpec(Spec):
    target: Target
    """A subclass of `Callback`. It is called with the arguments in `NAME(key=value)`."""
