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
    """The settings of a run. Their descriptions are also the help of `zoo train`."""

    algorithm: Any = Field(
        None,
        description="The algorithm: a name from `zoo list algorithms`, `file.py:name`, or from Python an "
        "`AlgorithmSpec`.",
    )
    env: Any = Field(
        None,
        description="The environment: a Gymnasium id, `module:Id`, `module:callable` or `file.py:callable`. From "
        "Python it may also be a class, a function or an environment.",
    )
    roster: Roster | None = Field(
        None, description="The `agents`, `envs` and `bodies` of a run with several agents, which takes no `algorithm`."
    )
    dataset: Any = Field(
        None,
        description="The folder or local id of a Minari dataset. An offline algorithm learns from it, and an "
        "algorithm with a replay buffer starts with it in the buffer.",
    )
    steps: PositiveInt | None = Field(
        None,
        description="How many environment steps to train for, or for an offline algorithm how many updates. By "
        "default the preset's number, or else 100,000.",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="The seed that all the run's randomness follows from.")
    config: dict[str, Any] = Field(
        {}, description="The algorithm's own settings, such as `learning_rate`. `zoo describe ALGO` lists them."
    )
    preset: str | None = Field(
        None,
        description="The tuned settings to start from: a preset's name, a file, or `none`. By default, the first "
        "preset that matches the environment.",
    )
    preprocess: tuple[Any, ...] | None = Field(
        None,
        description="The preprocessors that wrap the environment, innermost first. By default they are chosen to "
        "suit it.",
    )
    env_args: dict[str, Any] = Field({}, description="Keyword arguments that the environment is made with.")
    eval_env_args: dict[str, Any] = Field(
        {}, description="Keyword arguments that differ for the evaluation environments."
    )
    env_factory: Any = Field(
        None, description="What makes and steps the environments: a name from `zoo list env-factories`."
    )
    ids: tuple[str, ...] = Field(
        (),
        description="In a multi-agent environment, patterns of the agent ids that the policy plays. The other agents "
        "act at random. By default it plays them all.",
    )
    max_agents: PositiveInt | None = Field(
        None,
        le=100_000,
        description="How many of the policy's agents can be alive at once, if the environment does not say.",
    )
    workers: PositiveInt | None = Field(
        None,
        le=10_000,
        description="How many worker processes to use. By default this is chosen from the measured cost of a step.",
    )
    executor: Any = Field(
        None, description="Where the workers run: `inline` in this process, `process` on this machine, or `ray`."
    )
    address: str | None = Field(None, description="The address of a Ray cluster to run the workers on.")
    worker_deadline: float | None = Field(
        None,
        gt=0,
        description="Replace a worker that has not answered for this many seconds. By default there is no limit.",
    )
    worker_restarts: int = Field(3, ge=0, description="How many times lost workers are replaced before the run fails.")
    threads: PositiveInt | None = Field(
        None,
        le=1024,
        description="How many threads the learner computes with. By default 1, or up to 8 for a wide network.",
    )
    device: str = Field("cpu", description="Where the networks run: `cpu`, `cuda` or `cuda:N`.")
    accel: bool = Field(
        True, description="Compile the networks to machine code. If this is false, they run in plain PyTorch."
    )
    eval_every: int | None = Field(
        None,
        ge=0,
        description="How many steps lie between evaluations, or 0 for no evaluation. By default a twentieth of the "
        "run, and at least 2,000 steps or 500 offline updates.",
    )
    eval_episodes: PositiveInt | None = Field(
        None,
        le=100_000,
        description="How many episodes an evaluation plays. By default the preset's number, or else 10.",
    )
    eval_max_steps: PositiveInt | None = Field(
        None,
        description="Cut an evaluation episode off after this many steps. By default the preset's number, or else "
        "10,000.",
    )
    eval_stochastic: bool = Field(
        False, description="Sample actions in evaluations, in place of taking the likeliest ones."
    )
    checkpoint_every: PositiveInt | None = Field(
        None, description="Write a checkpoint every this many steps, as well as every few minutes."
    )
    keep_checkpoints: PositiveInt | Literal["all"] = Field(
        3, description="How many of the latest checkpoints to keep, or `all`."
    )
    upload: str | None = Field(
        None,
        repr=False,
        description="Keep a copy of the run at this URL, such as `s3://bucket/folder`. `none` switches that off.",
    )
    objective: str | None = Field(
        None,
        description="The figure by which the best policy is chosen: `return`, which is the default, `length`, "
        "`info/KEY`, or in self-play `rating`. Put `min:` before a figure that should be low.",
    )
    stop_at_return: float | None = Field(
        None, description="Stop once an evaluation's return, or its objective if there is one, reaches this value."
    )
    max_time: float | None = Field(
        None,
        gt=0,
        description="Stop with a checkpoint after this long. Give seconds, or a time such as 90s, 20m or 1h30m.",
    )
    init_from: str | None = Field(
        None, description="Start from the weights and the network settings of this policy file or run folder."
    )
    init_except: tuple[str, ...] | None = Field(
        None,
        description="Patterns of the names of weights that are not taken from the saved policy, and start afresh. By "
        "default, those whose first value you give, as with `initial_log_std`.",
    )
    log_info: tuple[str, ...] = Field(
        (), description="Keys of `info` whose values at the ends of episodes are averaged and logged."
    )
    render: bool = Field(False, description="Show the policy in a window while it trains.")
    tensorboard: bool = Field(True, description="Write TensorBoard events in the run's folder.")
    observers: tuple[Any, ...] = Field(
        (),
        description="Further places to send the run's figures to: names from `zoo list observers`, `file.py:name`, "
        "or from Python `Observer` objects.",
    )
    callbacks: tuple[Any, ...] = Field(
        (),
        description="Code that steers the run: names from `zoo list callbacks` or `file.py:name`, with any arguments "
        "as in `NAME(key=value)`, or from Python `Callback` objects.",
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
