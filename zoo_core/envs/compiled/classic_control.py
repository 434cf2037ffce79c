"""Gymnasium's five classic control tasks as compiled environments, and the factory that gives them."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from zoo_core.api import EnvFactory, InputError, ZooError
from zoo_core.envs.compiled.env import CompiledEnv
from zoo_core.envs.gymnasium_factory import GymnasiumFactory, explain_failure

_POLE_LIMIT = 12 * 2 * math.pi / 360


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _draw_state(env: Any) -> None:
    for n in range(len(env.state)):
        env.state[n] = env.np_random.uniform(env.low, env.high)


def _reset_cart_pole(env: Any) -> Any:
    _draw_state(env)
    return env.state


def _step_cart_pole(env: Any, action: int) -> Any:
    """Barto, Sutton and Anderson's equations without friction, by Euler's method. `length` is half the pole's."""
    _, speed, angle, spin = env.state
    sine, cosine, mass = math.sin(angle), math.cos(angle), env.masscart + env.masspole
    lever = env.masspole * env.length
    push = ((env.force_mag if action else -env.force_mag) + lever * spin**2 * sine) / mass
    turning = (env.gravity * sine - cosine * push) / (env.length * (4 / 3 - env.masspole * cosine**2 / mass))
    for n, rate in enumerate((speed, push - lever * turning * cosine / mass, spin, turning)):
        env.state[n] += env.tau * rate
    fell = abs(env.state[0]) > 2.4 or abs(env.state[2]) > _POLE_LIMIT
    return env.state, (-1.0 if fell else 0.0) if env.sutton_barto_reward else 1.0, fell


def _reset_pendulum(env: Any) -> Any:
    env.state[0] = env.np_random.uniform(-env.x_init, env.x_init)
    env.state[1] = env.np_random.uniform(-env.y_init, env.y_init)
    return math.cos(env.state[0]), math.sin(env.state[0]), env.state[1]


def _step_pendulum(env: Any, action: np.ndarray) -> Any:
    """A uniform rod, with its angle taken from upright, by the semi-implicit Euler method."""
    angle, spin = env.state
    torque = env.torque = _clip(float(action[0]), -2.0, 2.0)
    cost = ((angle + math.pi) % math.tau - math.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
    turning = 1.5 * env.g / env.l * math.sin(angle) + 3 * torque / (env.m * env.l**2)
    spin = env.state[1] = _clip(spin + turning * env.dt, -8.0, 8.0)
    angle = env.state[0] = angle + spin * env.dt
    return (math.cos(angle), math.sin(angle), spin), -cost, False


def _observe_acrobot(env: Any) -> Any:
    upper, lower, upper_spin, lower_spin = env.state
    return math.cos(upper), math.sin(upper), math.cos(lower), math.sin(lower), upper_spin, lower_spin


def _reset_acrobot(env: Any) -> Any:
    _draw_state(env)
    return _observe_acrobot(env)


def _acrobot_rates(state: np.ndarray, rates: Any, time: float, torque: float) -> Any:
    """Sutton and Barto's equations at `state + time * rates`, for links of unit mass, length and inertia."""
    upper, lower = state[0] + time * rates[0], state[1] + time * rates[1]
    upper_spin, lower_spin = state[2] + time * rates[2], state[3] + time * rates[3]
    inertia, coupling, swing = 3.5 + math.cos(lower), 1.25 + 0.5 * math.cos(lower), 0.5 * math.sin(lower)
    lower_pull = 4.9 * math.sin(upper + lower)
    upper_pull = 14.7 * math.sin(upper) + lower_pull - swing * lower_spin * (lower_spin + 2 * upper_spin)
    drive = torque + coupling / inertia * upper_pull - swing * upper_spin**2 - lower_pull
    lower_turning = drive / (1.25 - coupling**2 / inertia)
    return upper_spin, lower_spin, -(coupling * lower_turning + upper_pull) / inertia, lower_turning


def _step_acrobot(env: Any, action: int) -> Any:
    """One step of the fourth-order Runge-Kutta method."""
    state, torque = env.state, action - 1.0
    first = _acrobot_rates(state, (0.0, 0.0, 0.0, 0.0), 0.0, torque)
    second = _acrobot_rates(state, first, env.dt / 2, torque)
    third = _acrobot_rates(state, second, env.dt / 2, torque)
    fourth = _acrobot_rates(state, third, env.dt, torque)
    for n in range(4):
        state[n] += env.dt / 6 * (first[n] + 2 * second[n] + 2 * third[n] + fourth[n])
    for n, fastest in enumerate((4 * math.pi, 9 * math.pi)):
        state[n] = (state[n] + math.pi) % math.tau - math.pi
        state[n + 2] = _clip(state[n + 2], -fastest, fastest)
    above = -math.cos(state[0]) - math.cos(state[0] + state[1]) > 1
    return _observe_acrobot(env), 0.0 if above else -1.0, above


def _reset_car(env: Any) -> Any:
    env.state[0] = env.np_random.uniform(env.low, env.high)
    return env.state


def _drive(env: Any, push: float) -> bool:
    """Moore's car on a hill of height sin(3x), with a wall at the left. Gives whether it has arrived."""
    speed = _clip(env.state[1] + push - 0.0025 * math.cos(3 * env.state[0]), -0.07, 0.07)
    place = env.state[0] = _clip(env.state[0] + speed, -1.2, 0.6)
    env.state[1] = max(speed, 0.0) if place == -1.2 else speed
    return place >= env.goal_position and env.state[1] >= env.goal_velocity


def _step_car(env: Any, action: int) -> Any:
    return env.state, -1.0, _drive(env, (action - 1) * env.force)


def _step_continuous_car(env: Any, action: np.ndarray) -> Any:
    arrived = _drive(env, _clip(float(action[0]), -1.0, 1.0) * env.power)
    return env.state, 100.0 * arrived - 0.1 * float(action[0]) ** 2, arrived


class ClassicControl(CompiledEnv):
    """Takes its spaces, its constants and its pictures from Gymnasium's environment of the same id."""

    _TASKS: ClassVar[dict[str, tuple[Any, Any, int, str, dict[str, float]]]] = {
        "CartPole-v1": (
            *(_reset_cart_pole, _step_cart_pole, 4, "gravity masscart masspole length force_mag tau"),
            {"low": -0.05, "high": 0.05},
        ),
        "Pendulum-v1": (_reset_pendulum, _step_pendulum, 2, "g m l dt", {"x_init": math.pi, "y_init": 1.0}),
        "Acrobot-v1": (_reset_acrobot, _step_acrobot, 4, "dt", {"low": -0.1, "high": 0.1}),
        "MountainCar-v0": (_reset_car, _step_car, 2, "goal_position goal_velocity force", {"low": -0.6, "high": -0.4}),
        "MountainCarContinuous-v0": (
            *(_reset_car, _step_continuous_car, 2, "goal_position goal_velocity power"),
            {"low": -0.6, "high": -0.4},
        ),
    }

    def __init__(self, env_id: str, **args: Any) -> None:
        reset, step, size, constants, starts = self._TASKS[env_id]
        made = gymnasium.make(env_id, **{"disable_env_checker": True, **args})
        self._original: Any = made.unwrapped
        self.metadata, self.spec = made.metadata, made.spec
        parameters = {name: float(getattr(self._original, name)) for name in constants.split()} | starts
        super().__init__(
            reset,
            step,
            observation_space=made.observation_space,
            action_space=made.action_space,
            state={"state": np.zeros(size), "torque": 0.0},
            parameters=parameters | {"sutton_barto_reward": bool(args.get("sutton_barto_reward"))},
            max_episode_steps=made.spec.max_episode_steps if made.spec else None,
            render_mode=self._original.render_mode,
        )

    def render(self) -> Any:
        self._original.state, self._original.last_u = self.state.copy(), self.torque or None
        return self._original.render()

    def close(self) -> None:
        self._original.close()


class CompiledFactory(EnvFactory):
    def make(self, env: str | Callable[..., Any], args: Mapping[str, Any]) -> gymnasium.Env:
        if isinstance(env, str) and env in ClassicControl._TASKS:
            try:
                return ClassicControl(env, **args)
            except ZooError:
                raise
            except Exception as error:
                raise explain_failure(env, env, args, error) from error
        made = GymnasiumFactory().make(env, args)
        if isinstance(made.unwrapped, CompiledEnv):
            return made
        made.close()
        raise InputError(
            f"There is no compiled version of {getattr(env, '__name__', env)}, only of "
            f"{', '.join(ClassicControl._TASKS)}. Leave out --env-factory, or write it as a zoo_core.CompiledEnv."
        )
