"""Makes a Gymnasium environment from an id, `module:Id`, `module:callable`, `file.py:callable` or a callable."""

import contextlib
import functools
import importlib
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import gymnasium

from zoo_core.api import EnvFactory, EnvPackageSpec, InputError, ZooError
from zoo_core.api.errors import missing_extra, unknown
from zoo_core.envs.given.batches import as_batch
from zoo_core.registry import references
from zoo_core.registry.discovery import installed

_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}

gymnasium.register(
    "zoo/HiddenVelocityCartPole-v1", "zoo_core.envs.hidden_velocity:HiddenVelocityCartPole", max_episode_steps=500
)
gymnasium.register("zoo/BitFlipping-v0", "zoo_core.envs.goals.bit_flipping:BitFlipping")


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
                # A worker is handed an id's registration before the id's own package registers it.
                warnings.filterwarnings("ignore", message=".*Overriding environment")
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
            f"The environment must be an id, a gymnasium.Env, a VectorEnv, a VecEnv or something to call, not a "
            f"{type(env).__name__}. Pass its class or a function that makes one."
        )
    return env


def _registered(env_id: str) -> str | Callable[..., Any]:
    if env_id in gymnasium.registry:
        return env_id
    packages = [entry.spec for entry in installed().entries("env package")]
    claiming = [package for package in packages if any(fnmatchcase(env_id, ids) for ids in package.ids)]
    for package in claiming or packages:  # not every id of a package follows a pattern
        if env_id not in gymnasium.registry and _is_installed(package):
            with contextlib.suppress(*(() if claiming else (InputError,))):
                _register_ids(package.target)
    if env_id in gymnasium.registry:
        return env_id
    for package in (package for package in claiming if not _is_installed(package)):
        raise InputError(f"{env_id} needs the package {package.name}, which is not installed. Run: {package.install}")
    if "-ram" in env_id:
        raise InputError(f"The -ram ids are gone. Use {env_id.replace('-ram', '')} with --env-arg obs_type=ram.")
    worlds = _pettingzoo_ids() if "/" in env_id and not claiming else {}
    if env_id in worlds:
        return worlds[env_id]
    known = [*gymnasium.registry, *worlds]
    raise unknown("environment", env_id, known, "For your own, write file.py:callable or module:Id.")


def _is_installed(package: EnvPackageSpec) -> bool:
    return importlib.util.find_spec(re.split("[.:]", package.target)[0]) is not None


@functools.cache
def _register_ids(target: str) -> None:
    # Some greet the user as they load, which would spoil a JSON document. A user may have loaded them already.
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Overriding environment")
        references.load(target)() if ":" in target else references.load_module(target)


def _pettingzoo_ids() -> dict[str, Callable[..., Any]]:
    """The parallel form of a game where it has one."""
    try:
        import pettingzoo
    except ImportError:
        return {}
    with contextlib.suppress(ImportError):
        importlib.import_module("mpe2")
    return {
        name: functools.partial(pettingzoo.make, kind, name)
        for kind in ("aec", "parallel")
        for name in getattr(pettingzoo, f"{kind}_registry")
    }


def is_pettingzoo(made: Any) -> bool:
    return any(base.__module__.partition(".")[0] == "pettingzoo" for base in type(made).__mro__)


def _require_gymnasium(made: Any) -> gymnasium.Env:
    if isinstance(made, gymnasium.Env):
        return made
    if (batch := as_batch(made)) is not None:
        return batch
    if is_pettingzoo(made):
        made.close()
        raise MultiAgentError(
            "This is a PettingZoo environment, and here it takes a Gymnasium one. Train it with the pettingzoo env "
            "factory, and check it with the tests in pettingzoo.test."
        )
    if any(base.__module__.partition(".")[0] == "gym" for base in type(made).__mro__):
        raise old_api_error("is written for the old gym package")
    raise InputError(
        f"The environment's callable gave a {type(made).__name__}. It must give a gymnasium.Env or a batch of them."
    )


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
    if isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError):
        remedy = "Install what is missing."
    elif not (args or isinstance(error, TypeError)):
        remedy = "--debug shows where it fails."
    reason = str(error).partition(" was raised from the environment creator")[0].rstrip(".")
    return InputError(f"Could not make {name}: {type(error).__name__}: {reason}. {remedy}")
