"""Makes a Gymnasium environment from an id, `module:Id`, `module:callable`, `file.py:callable` or a callable."""

import contextlib
import functools
import importlib
import importlib.util
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from zoo_core.api import EnvFactory, InputError, ZooError
from zoo_core.api.errors import missing_extra, unknown
from zoo_core.registry import references

# Packages that register their ids only once they are imported.
_ID_PACKAGES = ("ale_py", "minigrid", "gymnasium_robotics", "highway_env", "shimmy")
_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}

gymnasium.register(
    "zoo/HiddenVelocityCartPole-v1", "zoo_core.envs.hidden_velocity:HiddenVelocityCartPole", max_episode_steps=500
)


class MultiAgentError(InputError):
    """Whether a callable gives a multi-agent environment shows only once it has been called."""


class GymnasiumFactory(EnvFactory):
    def make(self, env: str | Callable[..., Any], args: Mapping[str, Any]) -> gymnasium.Env:
        maker = resolve(env)
        try:
            if not isinstance(maker, str):
                return _require_gymnasium(maker(**args))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*out of date")  # once for every copy is noise
                return gymnasium.make(maker, **{"disable_env_checker": True, **args})
        except ZooError:
            raise
        except Exception as error:
            raise explain_failure(env, maker, args, error) from error


def resolve(env: str | Callable[..., Any]) -> str | Callable[..., Any]:
    """A registered id or a callable."""
    if isinstance(env, str) and (":" in env or references.is_placeholder(env)):
        source, _, name = env.rpartition(":")
        if source and not name.replace(".", "_").isidentifier():
            references.load_module(source)
            return _registered(name)
        if source and not hasattr(references.load_module(source), name) and name in gymnasium.registry:
            return name
        env = references.load(env)
    elif isinstance(env, str):
        if env.endswith(".py"):
            raise InputError(f"Say which class or function in the file makes the environment: {env}:NAME")
        return _registered(env)
    if not callable(env):
        raise InputError(
            f"The environment must be an id or something to call, not a {type(env).__name__}. Several copies are "
            "needed, so pass its class or a function that makes one."
        )
    return env


def _registered(env_id: str) -> str | Callable[..., Any]:
    for package in _ID_PACKAGES:
        if env_id not in gymnasium.registry and importlib.util.find_spec(package):
            with contextlib.suppress(ImportError):
                importlib.import_module(package)
    if env_id in gymnasium.registry:
        return env_id
    if (env_id.startswith("ALE/") or "NoFrameskip" in env_id) and not importlib.util.find_spec("ale_py"):
        raise missing_extra(env_id, "atari")
    if "-ram" in env_id:
        raise InputError(f"The -ram ids are gone. Use {env_id.replace('-ram', '')} with --env-arg obs_type=ram.")
    worlds = _pettingzoo_ids() if "/" in env_id else {}
    if env_id in worlds:
        return worlds[env_id]
    known = [*gymnasium.registry, *worlds]
    raise unknown("environment", env_id, known, "For your own, write file.py:callable or module:Id.")


def _pettingzoo_ids() -> dict[str, Callable[..., Any]]:
    """The parallel form of a game where it has one. Older versions of PettingZoo have no registry."""
    try:
        import pettingzoo
    except ImportError:
        return {}
    with contextlib.suppress(ImportError):
        importlib.import_module("mpe2")
    return {
        name: functools.partial(pettingzoo.make, kind, name)
        for kind in ("aec", "parallel")
        for name in getattr(pettingzoo, f"{kind}_registry", ())
    }


def is_pettingzoo(made: Any) -> bool:
    return any(base.__module__.partition(".")[0] == "pettingzoo" for base in type(made).__mro__)


def _require_gymnasium(made: Any) -> gymnasium.Env:
    if isinstance(made, gymnasium.Env):
        return made
    if is_pettingzoo(made):
        made.close()
        raise MultiAgentError(
            "This is a PettingZoo environment, and here it takes a Gymnasium one. Train it with the pettingzoo env "
            "factory, and check it with the tests in pettingzoo.test."
        )
    if any(base.__module__.partition(".")[0] == "gym" for base in type(made).__mro__):
        raise old_api_error("is written for the old gym package")
    raise InputError(f"The environment's callable gave a {type(made).__name__}. It must give one gymnasium.Env.")


def old_api_error(sign: str) -> InputError:
    return InputError(
        f"The environment {sign}. Port it from the old gym API: subclass gymnasium.Env, make reset(seed=None, "
        "options=None) return (observation, info), and step() return "
        "(observation, reward, terminated, truncated, info)."
    )


def explain_failure(env: Any, maker: Any, args: Mapping[str, Any], error: Exception) -> InputError:
    name = env if isinstance(env, str) else getattr(env, "__name__", "the environment")
    if isinstance(maker, str) and isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError):
        for prefix, extra in _EXTRAS.items():
            if str(gymnasium.spec(maker).entry_point).startswith(prefix):
                return missing_extra(name, extra)
    remedy = f"Check its arguments ({', '.join(args)})." if args else "If it needs arguments, pass them with --env-arg."
    reason = str(error).partition(" was raised from the environment creator")[0].rstrip(".")
    return InputError(f"Could not make {name}: {type(error).__name__}: {reason}. {remedy}")
