"""The roster of a run with several agents: its agents, its environments, and its bodies, which pair the two."""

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
_NAME_RULE = "Its name in files and in the tags of metrics, of up to 64 letters, digits, - and _."
Name = Annotated[str, StringConstraints(pattern=f"^{NAME}$")]


class AgentEntry(Config):
    name: Name | None = Field(None, description=_NAME_RULE)
    algorithm: Any = Field(None, description="The algorithm that this agent learns with.")
    policy: str | None = Field(
        None,
        description="For an agent that does not learn, in place of `algorithm`: a policy file, a run folder, or "
        "`random`.",
    )
    config: dict[str, Any] = Field({}, description="The algorithm's settings.")
    preset: str | None = Field(
        None, description="The tuned settings to start from: a preset's name, a file, or `none`."
    )
    init_from: str | None = Field(None, description="Start from the weights of this policy file or run folder.")
    init_except: tuple[str, ...] | None = Field(
        None, description="Patterns of the names of weights that are not taken from `init_from`."
    )
    ids: tuple[str, ...] = Field((), description="Patterns of the agent ids that it plays in multi-agent environments.")


class EnvEntry(Config):
    name: Name | None = Field(None, description=_NAME_RULE)
    env: Any = Field(description="The environment, in any form that `zoo train` takes.")
    env_args: dict[str, Any] = Field({}, description="Keyword arguments that the environment is made with.")
    eval_env_args: dict[str, Any] = Field({}, description="Keyword arguments that differ for evaluation.")
    env_factory: Any = Field(None, description="What makes and steps it: a name from `zoo list env-factories`.")
    preprocess: tuple[Any, ...] | None = Field(None, description="The preprocessors that wrap it, innermost first.")
    max_agents: PositiveInt | None = Field(
        None, le=100_000, description="How many of the ids that one agent plays can be alive at once."
    )
    every: PositiveInt = Field(
        1, le=1_000_000, description="It takes one step for every this many steps of an environment whose `every` is 1."
    )
    steps: PositiveInt | None = Field(
        None,
        description="How many steps each agent trains for in it. By default the run's `steps`, unless `episodes` is "
        "given.",
    )
    episodes: PositiveInt | None = Field(None, description="How many episodes each agent trains for in it.")

    def step_budget(self, default: int | None) -> int | None:
        return self.steps or (None if self.episodes else default)


class BodyEntry(Config):
    agent: str = Field(description="The name of an agent.")
    env: str | None = Field(
        None, description="The name of the environment that it plays in. With only one, leave this out."
    )
    ids: tuple[str, ...] | None = Field(
        None, description="Patterns of the agent ids that it plays there. By default, the agent's own `ids`."
    )
    preprocess: tuple[Any, ...] | None = Field(
        None, description="Its preprocessors there. By default, those of the environment."
    )


_ANY = BodyEntry.model_construct(agent="")
"""A body that takes everything from its agent and its environment."""


class Roster(Config):
    agents: tuple[AgentEntry, ...] = Field(
        min_length=1,
        max_length=MOST_ENTRIES,
        description="A list of the agents, each a table or the name of an algorithm.",
    )
    envs: tuple[EnvEntry, ...] = Field(
        min_length=1, max_length=MOST_ENTRIES, description="A list of the environments, each a table or an id."
    )
    bodies: Literal["outer", "inner"] | tuple[BodyEntry, ...] = Field(
        "outer",
        description="Which agent plays in which environment. `outer` puts every agent in every environment, `inner` "
        "puts the first in the first and so on, and a list of tables names each pair.",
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
