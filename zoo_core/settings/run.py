"""Everything that defines a run. `run.json` holds these fields, resolved."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from zoo_core.api import Config, InputError
from zoo_core.api.seeding import derive_seed
from zoo_core.registry import references
from zoo_core.registry.text import format_call, parse_call, split_commas
from zoo_core.settings.objective import Objective
from zoo_core.settings.roster import Roster
from zoo_core.settings.urls import Url

_TUPLE = "$tuple"
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


class RunSettings(Config):
    algorithm: Any = Field(None, description="A name from `zoo list`, `file.py:name`, or an `AlgorithmSpec`.")
    env: Any = Field(None, description="An id, `module:Id`, `module:callable`, `file.py:callable` or a callable.")
    roster: Roster | None = Field(None, description="In place of those two: `agents`, `envs` and `bodies`.")
    dataset: Any = Field(None, description="A Minari dataset's folder or local id, to learn from or to fill replay.")
    steps: PositiveInt | None = Field(
        None, description="Environment steps to train for, or an offline algorithm's updates; by default the preset's."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Every random stream of the run follows from this.")
    config: dict[str, Any] = Field({}, description="The algorithm's settings; see `zoo describe`.")
    preset: str | None = Field(None, description="A preset's name, a file, or `none`. Unset, one that matches.")
    preprocess: tuple[Any, ...] | None = Field(None, description="The preprocessor chain, innermost first.")
    env_args: dict[str, Any] = Field({}, description="Keyword arguments for making the environment.")
    eval_env_args: dict[str, Any] = Field({}, description="Arguments that differ for evaluation.")
    env_factory: Any = Field(None, description="A name from `zoo list env-factories`.")
    ids: tuple[str, ...] = Field((), description="In a multi-agent environment, the ids to play; the rest are random.")
    max_agents: PositiveInt | None = Field(None, le=100_000, description="How many of them can be alive at once.")
    workers: PositiveInt | None = Field(None, le=10_000, description="Unset, chosen from the measured cost of a step.")
    executor: Any = Field(None, description="Where workers run: inline, process or ray.")
    address: str | None = Field(None, description="The Ray cluster to join.")
    worker_deadline: float | None = Field(None, gt=0, description="Seconds after which a silent worker is replaced.")
    worker_restarts: int = Field(3, ge=0, description="How often lost workers are replaced before the run fails.")
    threads: PositiveInt | None = Field(None, le=1024, description="Unset, one for small networks and more for wide.")
    device: str = Field("cpu", description="Where networks run: cpu, cuda or cuda:N.")
    accel: bool = Field(True, description="Compile the networks' functions to machine code.")
    eval_every: int | None = Field(None, ge=0, description="Steps between evaluations; 0 for none at all.")
    eval_episodes: PositiveInt | None = Field(None, le=100_000, description="Episodes in an evaluation; by default 10.")
    eval_max_steps: PositiveInt | None = Field(None, description="Cap on an evaluation episode; by default 10,000.")
    eval_stochastic: bool = Field(False, description="Evaluate by sampling actions, not by the likeliest ones.")
    checkpoint_every: PositiveInt | None = Field(None, description="Steps between checkpoints, beside the timed ones.")
    keep_checkpoints: PositiveInt | Literal["all"] = Field(3, description="How many checkpoints to keep, or `all`.")
    upload: str | None = Field(None, repr=False, description="An fsspec URL to mirror the run to, or `none`.")
    objective: str | None = Field(
        None, description="What makes a policy best: return, length or info/KEY, after `min:` if it is a cost."
    )
    stop_at_return: float | None = Field(
        None, description="Stop once the evaluation's return or objective reaches this."
    )
    max_time: float | None = Field(None, gt=0, description="Stop after this long: seconds, or as in 90s, 20m, 1h30m.")
    init_from: str | None = Field(None, description="A policy file or run folder to take the first weights from.")
    init_except: tuple[str, ...] | None = Field(
        None, description="Patterns of the weights that start afresh all the same. Unset, those of given settings."
    )
    log_info: tuple[str, ...] = Field((), description="`info` keys to average over the ends of episodes.")
    render: bool = Field(False, description="Show the policy in a window while it trains.")
    tensorboard: bool = Field(True, description="Write TensorBoard events.")
    observers: tuple[Any, ...] = Field((), description="More observers: names, `file.py:name` or objects.")
    callbacks: tuple[Any, ...] = Field(
        (), description="Code that steers the run: NAME, `file.py:name`, or NAME(key=value)."
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str = "run") -> "RunSettings":
        values = gather_roster(values)
        if isinstance(values.get("roster"), Mapping):
            values["roster"] = Roster.read(values["roster"])
        if isinstance(values.get("preprocess"), str):
            values["preprocess"] = split_commas(values["preprocess"])
        if isinstance(values.get("callbacks"), str):
            values["callbacks"] = [values["callbacks"]]
        return super().parse({k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in values.items()}, owner)

    @field_validator("max_time", mode="before")
    @classmethod
    def _read_duration(cls, value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(r"(\s*\d+(\.\d+)?\s*(s|min|m|h|d))+\s*", value):
            return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+)\s*(s|min|m|h|d)", value))
        return value

    @field_validator("objective")
    @classmethod
    def _read_objective(cls, value: str | None) -> str | None:
        return None if (objective := Objective.parse(value)) == Objective() else str(objective)

    @field_validator("callbacks")
    @classmethod
    def _anchor_callbacks(cls, value: tuple[Any, ...]) -> tuple[Any, ...]:
        def anchored(item: Any) -> Any:
            if not isinstance(item, str) or references.is_placeholder(item):
                return item
            name, arguments = parse_call(item)
            return format_call(references.absolute(name), arguments)

        return tuple(anchored(item) for item in value if item not in (None, "none"))

    @field_validator("upload")
    @classmethod
    def _read_none(cls, value: str | None) -> str | None:
        return None if value is None or value.strip().lower() in ("", "none") else value

    @field_validator("env_args", "eval_env_args")
    @classmethod
    def _read_tuples(cls, value: dict[str, Any]) -> dict[str, Any]:
        return read_arguments(value)

    def replace(self, **changes: Any) -> "RunSettings":
        return self.model_copy(update=changes)

    def bodies(self) -> dict[str, dict[str, "RunSettings"]]:
        """By agent and then by environment, the settings of a run of that body alone. The roster must have names."""
        if self.roster is None:
            return {"": {"": self}}
        bodies: dict[str, dict[str, RunSettings]] = {str(agent.name): {} for agent in self.roster.agents}
        for agent, env, body in self.roster.placed():
            chains = (body.preprocess, env.preprocess, self.preprocess)
            bodies[str(agent.name)][str(env.name)] = self.replace(
                roster=None,
                algorithm=agent.algorithm,
                config=self.config | agent.config,
                preset=agent.preset or self.preset,
                init_from=agent.init_from,
                init_except=agent.init_except,
                env=env.env,
                env_args=self.env_args | read_arguments(env.env_args),
                eval_env_args=self.eval_env_args | read_arguments(env.eval_env_args),
                env_factory=env.env_factory or self.env_factory,
                preprocess=next((chain for chain in chains if chain is not None), None),
                ids=agent.ids if body.ids is None else body.ids,
                max_agents=env.max_agents or self.max_agents,
                seed=derive_seed(self.seed, str(agent.name), str(env.name)),
            )
        return bodies

    def to_data(self) -> dict[str, Any]:
        data = {name: plain(getattr(self, name)) for name in type(self).model_fields}
        owners = [(data, self), *(zip(data["roster"]["envs"], self.roster.envs, strict=True) if self.roster else ())]
        for table, owner in owners:
            table |= {name: plain_arguments(getattr(owner, name)) for name in ("env_args", "eval_env_args")}
        return data | {"upload": self.upload and str(Url.parse(self.upload))}  # without its credentials


def gather_roster(values: Mapping[str, Any]) -> dict[str, Any]:
    """With `agents`, the environments and the bodies are those of one run."""
    values = dict(values)
    if "agents" in values:
        if ("env" in values and values["env"] is not None) == ("envs" in values):
            raise InputError("With `agents`, give exactly one of `env` and `envs`, above the first [table].")
        single = {"envs": [values.pop("env")]} if values.get("env") is not None else {}
        values["roster"] = single | {key: values.pop(key) for key in Roster.model_fields if key in values}
    elif "envs" in values or "bodies" in values:
        raise InputError("`envs` and `bodies` are those of a run with `agents`. List them too, as in agents=['ppo'].")
    return values


def plain(value: Any) -> Any:
    """`value` as JSON data. File references become absolute, and Python objects become placeholders."""
    if isinstance(value, Config):
        value = {name: getattr(value, name) for name in type(value).model_fields}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Path):
        return str(value.resolve())
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return references.absolute(value)
    return references.placeholder(value)


def plain_arguments(value: Any) -> Any:
    """Like `plain`, but tuples are marked: no type converts them back, and to an environment (7, 7) != [7, 7]."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain_arguments(item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return plain(value)
    items = [plain_arguments(item) for item in value]
    return {_TUPLE: items} if isinstance(value, tuple) else items


def read_arguments(value: Any) -> Any:
    if type(value) is dict:
        if list(value) == [_TUPLE] and isinstance(value[_TUPLE], list):
            return tuple(read_arguments(value[_TUPLE]))
        return {key: read_arguments(item) for key, item in value.items()}
    return [read_arguments(item) for item in value] if type(value) is list else value
