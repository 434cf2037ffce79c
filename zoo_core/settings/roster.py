"""The agents, environments and bodies of a run that has several, as a spec lists them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, StringConstraints

from zoo_core.api import Config, InputError
from zoo_core.api.errors import unknown
from zoo_core.registry.text import split_commas

NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
"""Names become parts of file names and of tags."""
RANDOM = "random"
MOST_ENTRIES = 64
_NAME_RULE = "Up to 64 letters, digits, - and _."
Name = Annotated[str, StringConstraints(pattern=f"^{NAME}$")]


class AgentEntry(Config):
    name: Name | None = Field(None, description=_NAME_RULE)
    algorithm: Any = Field(None, description="What it learns with.")
    policy: str | None = Field(None, description="Instead of an algorithm: a policy file or run folder, or `random`.")
    config: dict[str, Any] = Field({}, description="The algorithm's settings.")
    preset: str | None = Field(None, description="A preset's name, a file, or `none`.")
    init_from: str | None = Field(None, description="A policy file to take the first weights from.")
    init_except: tuple[str, ...] | None = Field(None, description="Patterns of the weights that start afresh.")
    ids: tuple[str, ...] = Field((), description="Patterns of the ids that it plays in multi-agent environments.")


class EnvEntry(Config):
    name: Name | None = Field(None, description=_NAME_RULE)
    env: Any = Field(description="Any form of environment that `zoo train` takes.")
    env_args: dict[str, Any] = Field({}, description="Keyword arguments for making it.")
    eval_env_args: dict[str, Any] = Field({}, description="Arguments that differ for evaluation.")
    env_factory: Any = Field(None, description="A name from `zoo list env-factories`.")
    preprocess: tuple[Any, ...] | None = Field(None, description="The preprocessor chain, innermost first.")
    max_agents: PositiveInt | None = Field(None, le=100_000, description="How many of an agent's ids live at once.")
    every: PositiveInt = Field(1, le=1_000_000, description="Ticks from one of its steps to the next.")
    steps: PositiveInt | None = Field(None, description="The steps that each agent takes in it.")
    episodes: PositiveInt | None = Field(None, description="The episodes that each agent plays in it.")

    def step_budget(self, default: int | None) -> int | None:
        return self.steps or (None if self.episodes else default)


class BodyEntry(Config):
    agent: str = Field(description="The name of an agent.")
    env: str | None = Field(None, description="The name of an environment; not needed if there is only one.")
    ids: tuple[str, ...] | None = Field(None, description="Patterns of the ids that it plays; unset, the agent's.")
    preprocess: tuple[Any, ...] | None = Field(None, description="Its chain; unset, the environment's.")


_ANY = BodyEntry.model_construct(agent="")
"""A body that takes everything from its agent and its environment."""


class Roster(Config):
    agents: tuple[AgentEntry, ...] = Field(min_length=1, max_length=MOST_ENTRIES, description="A list of tables.")
    envs: tuple[EnvEntry, ...] = Field(min_length=1, max_length=MOST_ENTRIES, description="A list of names or tables.")
    bodies: Literal["outer", "inner"] | tuple[BodyEntry, ...] = Field(
        "outer", description="`outer`, `inner`, or a list of tables with an agent, an env and ids."
    )

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> "Roster":
        """Entry by entry, so that a message names the key that is wrong."""
        values = dict(values)
        for key, kind, bare in (
            ("agents", AgentEntry, "algorithm"),
            ("envs", EnvEntry, "env"),
            ("bodies", BodyEntry, ""),
        ):
            items = values.get(key)
            if items is not None and (bare or isinstance(items, list | tuple)):
                listed = items if isinstance(items, list | tuple) else [items]
                values[key] = tuple(_entry(kind, item, bare or "agent", key) for item in listed[: MOST_ENTRIES**2 + 1])
        roster = cls.parse(values, "spec")
        for agent in roster.agents:
            if (agent.algorithm is None) == (agent.policy is None):
                raise InputError("Each of `agents` needs either an `algorithm` or a `policy`, and not both.")
            if agent.policy and (agent.config or agent.preset or agent.init_from):
                raise InputError("An agent with a `policy` does not learn. Remove its config, preset and init_from.")
        if all(agent.policy for agent in roster.agents):
            raise InputError("None of `agents` learns. Give at least one an `algorithm`.")
        return roster

    def giving_way_to(self, settings: Mapping[str, Any]) -> "Roster":
        """Without the entries' own values for these run settings, which would otherwise only be defaults."""

        def cleared(entry: Any) -> Any:
            own = {key: getattr(entry, key) for key in settings if key in type(entry).model_fields}
            return entry.model_copy(
                update={
                    key: {k: v for k, v in value.items() if k not in settings[key]} if isinstance(value, dict) else None
                    for key, value in own.items()
                    if key != "ids"
                }
            )

        lists = {key: entries for key in Roster.model_fields if isinstance(entries := getattr(self, key), tuple)}
        return self.model_copy(update={key: tuple(map(cleared, entries)) for key, entries in lists.items()})

    def placed(self) -> list[tuple[AgentEntry, EnvEntry, BodyEntry]]:
        """Every body, of a roster whose entries all have names."""
        agents, envs = {str(a.name): a for a in self.agents}, {str(e.name): e for e in self.envs}
        if self.bodies == "outer":
            return [(agents[a], envs[e], _ANY) for a in agents for e in envs]
        if self.bodies == "inner":
            if len(agents) != len(envs):
                raise InputError(
                    f"`inner` puts agent i in environment i, but there are {len(agents)} agents and {len(envs)} "
                    "environments. List as many of each, or list the bodies."
                )
            return [(agents[a], envs[e], _ANY) for a, e in zip(agents, envs, strict=True)]
        placed = {}
        for body in self.bodies:
            if body.env is None and len(envs) > 1:
                raise InputError(f"The body of {body.agent} needs an `env`. Choose from: {', '.join(envs)}.")
            env = body.env or next(iter(envs))
            for kind, name, known in (("agent", body.agent, agents), ("environment", env, envs)):
                if name not in known:
                    raise unknown(f"{kind} in `bodies`:", name, known)
            if (body.agent, env) in placed:
                raise InputError(f"{body.agent} has two bodies in {env}. Make them one, with a list of `ids`.")
            placed[body.agent, env] = (agents[body.agent], envs[env], body)
        return list(placed.values())


def _entry(kind: type[Config], item: Any, bare_key: str, key: str) -> Config:
    if isinstance(item, kind):
        return item
    table = dict(item) if isinstance(item, Mapping) else {bare_key: item}
    if isinstance(table.get("preprocess"), str):
        table["preprocess"] = split_commas(table["preprocess"])
    if hasattr(table.get("policy"), "__fspath__"):
        table["policy"] = str(table["policy"])
    return kind.parse(table, f"`{key}`")
