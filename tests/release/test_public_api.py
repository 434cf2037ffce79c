"""Pins what programs and plugins may rely on. Run this file to pin additions.

Each name, parameter, field, setting and flag has a line of its own, so an addition never edits a pinned line.
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import typer
from pydantic import BaseModel

from zoo_core.cli.app import app
from zoo_core.registry import references
from zoo_core.registry.discovery import KINDS, installed

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "zoo_core",
    *(f"zoo_core.{name}" for name in ("api", "accel", "losses", "nets", "experience", "experiments", "testing")),
    "zoo_core.caching",
    "zoo_es.strategies",
]
SUBCLASSED = {
    "zoo_a3c.a2c": ["A2C"],
    "zoo_a3c.a3c": ["A3C"],
    "zoo_a3c.config": ["A2CConfig", "A3CConfig", "IMPALAConfig"],
    "zoo_a3c.impala": ["IMPALA", "Sequences"],
    "zoo_a3c.learner": ["RolloutGradient"],
    "zoo_dqn.config": ["DQNConfig", "PQNConfig", "QRDQNConfig", "RainbowConfig"],
    "zoo_dqn.policy": ["QNetwork", "QPolicy"],
    "zoo_dqn.pqn": ["PQN", "PQNPolicy"],
    "zoo_dqn.qr_dqn": ["QRDQN", "QuantilePolicy"],
    "zoo_dqn.rainbow": ["Rainbow", "RainbowPolicy"],
    "zoo_dqn.trainer": ["DQN", "td_loss"],
    "zoo_es.config": ["ESConfig", "OnlineESConfig"],
    "zoo_es.online": ["OnlineEvolution"],
    "zoo_es.policy": ["EvolvedPolicy"],
    "zoo_es.trainer": ["Evolution"],
    "zoo_offline.bc": ["BehaviourCloning", "ClonedPolicy"],
    "zoo_offline.config": ["BCConfig", "IQLConfig"],
    "zoo_offline.iql": ["IQL", "IQLPolicy"],
    "zoo_offline.trainer": ["Batch"],
    "zoo_pg.batches": ["Batch", "TeamBatch"],
    "zoo_pg.config": ["MAPPOConfig", "PGConfig", "PPOConfig"],
    "zoo_pg.mappo": ["MAPPO"],
    "zoo_pg.team_networks": ["TeamPolicy"],
    "zoo_pg.trainer": ["PolicyGradient"],
    "zoo_sac.config": ["SACConfig", "TQCConfig"],
    "zoo_sac.policy": ["SquashedPolicy"],
    "zoo_sac.tqc": ["TQC", "QuantilePolicy"],
    "zoo_sac.trainer": ["SAC"],
    "zoo_td3.config": ["DDPGConfig", "TD3Config"],
    "zoo_td3.policy": ["DeterministicPolicy"],
    "zoo_td3.trainer": ["TD3"],
}
INTERNAL = {
    "A2CConfig": ["entropy_coefficient_at"],
    "BehaviourCloning": ["draw", "held_out_minibatches", "minibatches"],
    "FlatParameters": ["attach_gradients", "gather_gradients"],
    "IQL": ["minibatches"],
    "LocalCollector": ["env_steps"],
    "Minibatches": ["locate", "signature"],
    "NStepWindows": ["follow"],
    "Optimizer": ["param_groups"],
    "PQN": ["values"],
    "QPolicy": ["epsilon_spread"],
    "RolloutGradient": ["columns", "differentiate"],
    "TeamPolicy": ["distribution"],
    "TransitionStorage": ["draw_evenly", "gather", "oldest_cell", "overwrite_read"],
}
"""Members of public classes that are there for our own code, and that no release promises."""
KEYS = {
    "RunSettings": "setting ",
    "Roster": "setting ",
    "AgentEntry": "spec AgentEntry.",
    "EnvEntry": "spec EnvEntry.",
    "BodyEntry": "spec BodyEntry.",
    "Outline": "spec ",
    "Search": "spec search.",
}
"""The private models whose fields users write in specs, with the start of their lines."""
REQUIRED = re.compile(r"([\w.]+)\(\w+\) .*")


def public_names():
    for name in MODULES:
        module = importlib.import_module(name)
        yield from ((name, member, getattr(module, member)) for member in module.__all__)


def subclassed_names():
    for name, members in SUBCLASSED.items():
        yield from ((name, member, getattr(importlib.import_module(name), member)) for member in members)


def is_ours(value):
    return value.__module__.startswith("zoo_")


def models(base=BaseModel):
    for model in base.__subclasses__():
        yield model
        yield from models(model)


def text_of(default):
    if dataclasses.is_dataclass(default) and default == type(default)():
        return f"{type(default).__name__}()"  # its own lines hold its fields
    return re.sub(r" at 0x\w+", "", repr(default))


def lines_of_call(path, function, implied):
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if name.startswith("_") or name in ("self", "cls"):
            continue
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{path}({'*' if parameter.kind == parameter.VAR_POSITIONAL else '**'})"
            continue
        places = ["by keyword"] if parameter.kind == parameter.KEYWORD_ONLY else [f"at {position}", "by keyword"]
        forms = [name] if parameter.default is parameter.empty else [f"{name}={text_of(parameter.default)}", name]
        lines = [f"{path}({form}) {place}" for form in forms for place in places]
        yield from lines if implied else lines[:1]


def lines_of_class(path, cls, implied):
    if issubclass(cls, BaseModel):
        yield from (f"{path}.{field}" for field in cls.model_fields)
    elif hasattr(cls, "_fields") or (inspect.isfunction(cls.__init__) and is_ours(cls.__init__)):
        yield from lines_of_call(path, cls, implied)
    members = {}
    for owner in filter(is_ours, reversed(cls.__mro__)) if implied else [cls]:
        members |= dict.fromkeys(inspect.get_annotations(owner)) | dict(vars(owner))
    for name in INTERNAL.get(cls.__name__, ()):
        members.pop(name, None)
    for name, member in members.items():
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function) and is_ours(function) and (not name.startswith("_") or name == "__call__"):
            yield f"{path}.{name}"
            yield from lines_of_call(f"{path}.{name}", function, implied)
        elif not name.startswith(("_", "model_")) and not issubclass(cls, BaseModel):
            yield f"{path}.{name}"


def lines_of_command(path, command):
    yield path
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            yield f"{path} {parameter.name} at {arguments.index(parameter)}"
        else:
            yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name, inner in getattr(command, "commands", {}).items():
        yield from lines_of_command(f"{path} {name}", inner)


def current_lines(implied=False):
    """With `implied`, also what follows from those: an inherited member, or an optional argument that is passed."""
    for module, name, value in (*public_names(), *subclassed_names()):
        yield (path := f"{module}.{name}")
        if inspect.isclass(value):
            yield from lines_of_class(path, value, implied)
        elif inspect.isfunction(value):
            yield from lines_of_call(path, value, implied)
    for model in filter(is_ours, models()):
        if model.__name__ in KEYS:
            yield from (KEYS[model.__name__] + field for field in model.model_fields)
    for kind in KINDS:
        for entry in installed().entries(kind):
            yield f"{kind} {entry.spec.name}"
            if kind in ("algorithm", "preprocessor"):
                config = references.load(entry.spec.config if kind == "algorithm" else entry.spec.target)
                yield from (f"{kind} {entry.spec.name}: {field}" for field in config.model_fields)
    yield from lines_of_command("zoo", typer.main.get_command(app))


def breaks(pinned, current, implied):
    """The pinned lines that no longer hold, and new arguments that old callers would have to pass."""
    required = {line for line in current - pinned if (match := REQUIRED.fullmatch(line)) and match[1] in pinned}
    return sorted((pinned - implied) | required)


def surface():
    return set(PINNED.read_text().splitlines()), set(current_lines()), set(current_lines(implied=True))


def test_the_public_surface_is_as_pinned():
    pinned, current, implied = surface()
    assert breaks(pinned, current, implied) == [], "released names have changed or gone"
    assert sorted(current - pinned) == [], "pin the additions: python tests/release/test_public_api.py"


def test_the_pin_allows_widening_and_nothing_else():
    def lines(function, implied=False):
        return {"f", *lines_of_call("f", function, implied)}

    def broken_by(function):
        return breaks(lines(lambda a, b=1, *, c=2: None), lines(function), lines(function, implied=True))

    assert broken_by(lambda a=0, b=1, c=2, d=3, *, e=4: None) == []
    assert broken_by(lambda a, b=1: None) == ["f(c=2) by keyword"]
    assert broken_by(lambda a, b=5, *, c=2: None) == ["f(b=1) at 1"]
    assert broken_by(lambda a, d=3, b=1, *, c=2: None) == ["f(b=1) at 1"]
    assert broken_by(lambda a, b=1, *, c=2, d: None) == ["f(d) by keyword"]


def test_every_public_name_and_hook_is_documented():
    docs = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    names = [name for _, name, _ in public_names()] + [hook for hook, _ in KINDS.values()]
    assert [name for name in names if not re.search(rf"`[\w.@]*\b{name}\b", docs)] == []


if __name__ == "__main__":
    pinned, current, implied = surface()
    if broken := breaks(pinned, current, implied):
        raise SystemExit("\n".join(["These would break programs written against the pinned API:", *broken]))
    PINNED.write_text("\n".join(sorted(pinned | current)) + "\n")
