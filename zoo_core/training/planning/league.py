"""Resolves and checks a roster: a plan for each body that learns, and a policy for each that does not."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo_core.accel import Accelerator
from zoo_core.api import InputError
from zoo_core.api.errors import blaming
from zoo_core.api.seeding import derive_seed
from zoo_core.envs.source import Source
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.inference.players import PolicyPlayer
from zoo_core.inference.saved_policy import SavedPolicy
from zoo_core.registry import references
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.examining import examine_env, ids_in_world
from zoo_core.settings.roster import RANDOM, AgentEntry, BodyEntry, EnvEntry, Roster
from zoo_core.settings.run import RunSettings, plain, read_arguments
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import PolicyFile, read_policy
from zoo_core.training.planning.fine_tuning import fine_tuning
from zoo_core.training.planning.padding import common_shape
from zoo_core.training.planning.plan import DEFAULTS, Plan, eval_interval, make_plan

STEPS_AN_EPISODE = 100
"""A guess, until an environment whose budget is in episodes has shown its own."""
_NOT_FOR_LEAGUES = {
    "env": "List it under `envs`.",
    "algorithm": "Give each agent its own.",
    "init_from": "Give it to an agent.",
    "ids": "Give them to an agent or a body.",
    "render": "Watch with `zoo eval --render` instead.",
    "address": "Use [parallel] to spread its seeds.",
    "worker_deadline": "It has no workers.",
}


@dataclass(frozen=True)
class LeaguePlan:
    settings: RunSettings
    """With every body listed, and nothing left unset that the run depends on."""
    roster: Roster
    learners: Mapping[str, Mapping[str, Plan]]
    """By agent, then by environment. Each source has the other agents of its world in it."""
    players: Mapping[str, PolicyPlayer]
    """The agents that are part of another's environment."""
    frozen: Mapping[str, bytes]
    """The policy file of each agent that does not learn."""
    notes: tuple[str, ...]
    nominal_steps: int
    """Of all bodies together."""

    @property
    def title(self) -> str:
        return "-".join(self.learners)


def plan_league(settings: RunSettings, folder: RunFolder | None = None) -> LeaguePlan:
    """In the `folder` of a run that has begun, its own copies of the frozen policies are used."""
    assert settings.roster is not None
    _refuse_solo_settings(settings)
    roster = _named(settings.roster)
    settings = settings.replace(steps=settings.steps or DEFAULTS["steps"])
    placed, begun = roster.placed(), folder is not None
    learners = {
        str(agent.name): _plan_learner(
            settings, agent, [(env, body) for own, env, body in placed if own is agent], begun
        )
        for agent in roster.agents
        if agent.algorithm is not None
    }
    worlds: dict[str, dict[str, Source]] = {str(env.name): {} for env in roster.envs}
    for name, plans in learners.items():
        for env_name, plan in plans.items():
            worlds[env_name][name] = plan.source
    if idle := [name for name, sources in worlds.items() if not sources]:
        raise InputError(f"No agent learns in {idle[0]}. Give one a body there, or remove it.")

    players, frozen = {}, {}
    ids = {(name, env): source.request.ids for env, sources in worlds.items() for name, source in sources.items()}
    claims = {env: {name: getattr(source, "ids", ()) for name, source in own.items()} for env, own in worlds.items()}
    for agent in roster.agents:
        name = str(agent.name)
        shared = {
            str(env.name): _in_env(settings, agent, env, body)
            for own, env, body in placed
            if own is agent and _is_world(worlds[str(env.name)])
        }
        if agent.policy is None:
            if any(other is not agent and env.name in shared for other, env, _ in placed):
                players[name] = PolicyPlayer.untrained(next(iter(learners[name].values())))
            continue
        if not shared:
            raise InputError(f"{name} does not learn, and has no multi-agent environment to play in. Remove it.")
        for env_name, alone in shared.items():
            with blaming(f"{name} in {env_name}"):
                ids[name, env_name], claims[env_name][name] = alone.ids, ids_in_world(alone)
                if agent.policy != RANDOM:
                    file = _frozen_file(agent, folder)
                    opened = SavedPolicy(file.for_env(alone.env), file.trusted, {})
                    worlds[env_name][name] = opened.examine(
                        alone.env, alone.env_args, alone.env_factory, alone.ids, alone.max_agents
                    )
                    players[name] = PolicyPlayer(opened.policy, Accelerator(enabled=settings.accel))
                    frozen[name] = Path(file.path).read_bytes()
    for env_name, claimed in claims.items():
        _check_ids(env_name, claimed)

    resolved = _resolve(roster, learners, ids)
    budgets = {
        env.name: env.step_budget(settings.steps) or (env.episodes or 1) * STEPS_AN_EPISODE for env in roster.envs
    }
    total = sum(budgets[env] for plans in learners.values() for env in plans)
    if settings.eval_every is None:
        settings = settings.replace(eval_every=eval_interval(total))
    own_settings = [plan.settings for plans in learners.values() for plan in plans.values()]
    threads = max(own.threads or 1 for own in own_settings)
    # One for the whole run. A preset that shortens evaluations does so because they are dear.
    judging = {key: min(getattr(own, key) for own in own_settings) for key in ("eval_episodes", "eval_max_steps")}
    settings = settings.replace(roster=resolved, threads=threads, workers=1, executor="inline", **judging)
    # The defaults for the entries are now in the entries.
    settings = settings.replace(preset="none", config={}, env_args={}, eval_env_args={}, preprocess=None)
    notes = tuple(
        f"{name} in {env}: {note}" for name, plans in learners.items() for env in plans for note in plans[env].notes
    )
    populated = {
        name: {
            env: dataclasses.replace(
                plan, settings=plan.settings.replace(**judging), source=_among_others(name, worlds[env], players)
            )
            for env, plan in plans.items()
        }
        for name, plans in learners.items()
    }
    return LeaguePlan(settings, resolved, populated, players, frozen, notes, total)


def _refuse_solo_settings(settings: RunSettings) -> None:
    for key, remedy in _NOT_FOR_LEAGUES.items():
        if getattr(settings, key):
            raise InputError(f"A run with `agents` takes no `{key}`. {remedy}")
    if (settings.workers or 1) > 1 or settings.executor not in (None, "inline"):
        raise InputError("The agents of a run take turns in one process. Leave `workers` and `executor` out.")


def _named(roster: Roster) -> Roster:
    def own_name(agent: AgentEntry) -> str:
        if agent.policy is not None:
            return RANDOM if agent.policy == RANDOM else "frozen"
        return Algorithm.find(agent.algorithm).spec.name

    agents = [agent.model_copy(update={"name": agent.name or _slug(own_name(agent))}) for agent in roster.agents]
    envs = [env.model_copy(update={"name": env.name or _slug(references.short_name(env.env))}) for env in roster.envs]
    for key, names in (("agents", [agent.name for agent in agents]), ("envs", [env.name for env in envs])):
        folded = [str(name).lower() for name in names]  # some file systems ignore case
        if twice := [name for name in folded if folded.count(name) > 1]:
            raise InputError(f"Two of `{key}` are called {twice[0]}. Give each its own `name`.")
    return roster.model_copy(update={"agents": tuple(agents), "envs": tuple(envs)})


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-_")[:64] or "unnamed"


def _in_env(settings: RunSettings, agent: AgentEntry, env: EnvEntry, body: BodyEntry) -> RunSettings:
    """The settings of a run of this body alone."""
    chains = (body.preprocess, env.preprocess, settings.preprocess)
    return settings.replace(
        roster=None,
        algorithm=agent.algorithm,
        config=settings.config | agent.config,
        preset=agent.preset or settings.preset,
        env=env.env,
        env_args=settings.env_args | read_arguments(env.env_args),
        eval_env_args=settings.eval_env_args | read_arguments(env.eval_env_args),
        env_factory=env.env_factory or settings.env_factory,
        preprocess=next((chain for chain in chains if chain is not None), None),
        ids=agent.ids if body.ids is None else body.ids,
        max_agents=env.max_agents or settings.max_agents,
        seed=derive_seed(settings.seed, str(agent.name), str(env.name)),
        workers=1,
        executor="inline",
    )


def _plan_learner(
    settings: RunSettings, agent: AgentEntry, bodies: Sequence[tuple[EnvEntry, BodyEntry]], begun: bool
) -> dict[str, Plan]:
    if not bodies:
        raise InputError(f"{agent.name} has no body. Give it one in `bodies`, or remove it.")
    alone = {str(env.name): _in_env(settings, agent, env, body) for env, body in bodies}
    if len(alone) > 1:
        found = {}
        for env_name, own in alone.items():
            with blaming(f"{agent.name} in {env_name}"):
                found[env_name] = examine_env(own, ids_optional=True)
        with blaming(str(agent.name)):
            pads = common_shape({env_name: examined.source for env_name, examined in found.items()})
        for env_name, own in alone.items():
            chain = [link.item for link in found[env_name].chain]
            alone[env_name] = own.replace(
                preprocess=(*chain, *([pads[env_name]] if pads else ())),
                preset=own.preset or "none",  # one that matches is tuned for just one of them
                ids=found[env_name].source.request.ids,
            )
    plans = {}
    for env_name, own in alone.items():
        with blaming(f"{agent.name} in {env_name}"):
            if agent.init_from is not None and not begun:
                own = fine_tuning(own, agent.init_from)[0]
            plans[env_name] = make_plan(own)
    return plans


def _frozen_file(agent: AgentEntry, folder: RunFolder | None) -> PolicyFile:
    if folder is None or not (kept := folder.policy_of(str(agent.name))).exists():
        file = read_policy(str(agent.policy))
        # One agent of the user's own run can only be named by its file.
        return dataclasses.replace(file, trusted=RunFolder(Path(file.path).parent).is_own)
    return dataclasses.replace(read_policy(kept), trusted=folder.is_own)


def _is_world(sources: Mapping[str, Source]) -> bool:
    return isinstance(next(iter(sources.values())), WorldSource)


def _check_ids(env: str, claims: Mapping[str, Sequence[Any]]) -> None:
    owners: dict[Any, str] = {}
    for name, claimed in claims.items():
        for own in claimed:
            if owners.setdefault(own, name) != name:
                raise InputError(
                    f"In {env}, {owners[own]} and {name} would both play {own}. Give each `ids` of its own, as in "
                    f'ids = "{own}".'
                )


def _among_others(name: str, sources: Mapping[str, Source], players: Mapping[str, PolicyPlayer]) -> Source:
    if not isinstance(own := sources[name], WorldSource):
        return own
    others = tuple(
        source.role(players[other])
        for other, source in sources.items()
        if other != name and other in players and isinstance(source, WorldSource)
    )
    return dataclasses.replace(own, others=others)


def _resolve(
    roster: Roster, learners: Mapping[str, Mapping[str, Plan]], ids: Mapping[tuple[str, str], tuple[str, ...]]
) -> Roster:
    agents, envs, bodies = [], {}, []
    for agent in roster.agents:
        plans = learners.get(name := str(agent.name), {})
        paths = {key: _absolute(path) for key in ("policy", "init_from") if (path := getattr(agent, key))}
        config = {"config": next(iter(plans.values())).settings.config, "preset": "none"} if plans else {}
        agents.append(agent.model_copy(update=paths | config))
        for env in (env for env in roster.envs if (name, env.name) in ids):
            plan = plans.get(str(env.name))
            chain = None if plan is None else tuple(link.item for link in plan.chain)
            bodies.append(BodyEntry(agent=name, env=env.name, ids=ids[name, str(env.name)], preprocess=chain))
            if plan is not None:
                envs[env.name] = env.model_copy(
                    update={key: getattr(plan.settings, key) for key in ("env_args", "eval_env_args", "max_agents")}
                )
    return Roster(agents=tuple(agents), envs=tuple(envs[env.name] for env in roster.envs), bodies=tuple(bodies))


def _absolute(path: str) -> str:
    return path if path == RANDOM else plain(Path(path).expanduser())
