"""Advantages and returns. Arrays are [steps, rows]."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zoo_core.api import Rollout, Stateful
from zoo_core.caching.kernels import in_place, njit
from zoo_core.experience.asynchronous.rollout import is_shuffled, without_repeats
from zoo_core.nets import Moments

_SUCCESSOR_BLOCK = 32
_REWARD_CLIP = 10.0


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE. A truncated step bootstraps from its true successor's value, and no sum runs past either kind of end."""
    arrays = [np.asarray(each) for each in (rewards, values, next_values, terminated, truncated)]
    if len({each.shape for each in arrays}) > 1:
        arrays = [np.array(each) for each in np.broadcast_arrays(*arrays)]
    advantages = np.empty(arrays[0].shape, np.result_type(*arrays[:3], np.float32))
    _sum_backwards(*arrays, float(gamma), float(gamma * gae_lambda), advantages)
    return advantages


@in_place()
def _sum_backwards(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    decay: float,
    advantages: np.ndarray,
) -> None:
    steps, rows = rewards.shape
    for t in range(steps - 1, -1, -1):
        for row in range(rows):
            ahead = np.float32(0) if terminated[t, row] else np.float32(gamma) * next_values[t, row]
            advantages[t, row] = rewards[t, row] + ahead - values[t, row]
            if t < steps - 1 and not (terminated[t, row] or truncated[t, row]):
                advantages[t, row] += np.float32(decay) * advantages[t + 1, row]


def vtrace(
    log_ratios: np.ndarray,
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    *,
    trace_lambda: float = 1.0,
    rho_clip: float = 1.0,
    c_clip: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """V-trace (Espeholt et al. 2018): the critic's targets, and the advantages with their importance weights in them.

    `log_ratios` is each action's log-probability under the learner's policy less that under the one that acted.
    Endings are treated as in `generalized_advantages`, which this equals when the two policies are the same.
    """
    given = np.broadcast_arrays(log_ratios, rewards, values, next_values, terminated, truncated)
    numbers = [np.array(each, np.float32, order="C") for each in given[:4]]
    flags = [np.array(each, bool, order="C") for each in given[4:]]
    result = np.empty_like(numbers[0]), np.empty_like(numbers[0])
    _correct_backwards(*numbers, *flags, *map(float, (gamma, trace_lambda, rho_clip, c_clip)), *result)
    return result


@njit(cache=True)
def _correct_backwards(
    log_ratios: np.ndarray,
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    trace_lambda: float,
    rho_clip: float,
    c_clip: float,
    targets: np.ndarray,
    advantages: np.ndarray,
) -> None:
    """Unlike GAE's loop, it works in float64 and takes an exponential a step, so neither serves for the other."""
    steps, rows = rewards.shape
    for t in range(steps - 1, -1, -1):
        for row in range(rows):
            ratio = np.exp(np.float64(log_ratios[t, row]))
            error = rewards[t, row] + (0.0 if terminated[t, row] else gamma * next_values[t, row]) - values[t, row]
            later = 0.0
            if t < steps - 1 and not (terminated[t, row] or truncated[t, row]):
                later = gamma * trace_lambda * (targets[t + 1, row] - values[t + 1, row])
            targets[t, row] = values[t, row] + min(ratio, rho_clip) * error + min(ratio, c_clip) * later
            advantages[t, row] = min(ratio, rho_clip) * (error + later)


def successor_values(rollout: Rollout, values: np.ndarray, value_of: Callable[..., np.ndarray]) -> np.ndarray:
    """The value of each step's true successor.

    Most are the next step's `values`; `value_of(observations, states)` is asked only at cut-offs and at the edge.
    """
    result = np.empty_like(values)
    result[:-1] = values[1:]
    asked = rollout.truncated.copy()
    asked[-1] = True
    block = min(_SUCCESSOR_BLOCK, 2 * values.shape[1])
    result[asked] = in_blocks(value_of, [rollout.successors[asked], rollout.successor_states[asked]], block)
    return result


def in_blocks(function: Callable[..., Any], arrays: Sequence[np.ndarray | None], block: int) -> Any:
    """`function(*arrays)`, worked out `block` rows at a time so that memory stays bounded and one trace serves."""
    total = len(next(array for array in arrays if array is not None))
    results = []
    for start in range(0, total, block):
        rows = slice(start, start + block) if start + block <= total else np.arange(start, start + block) % total
        results.append(function(*(None if array is None else array[rows] for array in arrays)))
    if isinstance(results[0], tuple):
        return tuple(np.concatenate(column)[:total] for column in zip(*results, strict=True))
    return np.concatenate(results)[:total]


class RewardScaler(Stateful):
    """Divides rewards by the running spread of the discounted return, so that value targets are of order one."""

    saved = ("returns", "moments")
    moments: np.ndarray
    latest: Moments

    def __init__(self, rows: int, gamma: float) -> None:
        self.gamma = gamma
        self.returns = np.zeros(rows)
        self.moments = np.zeros(3)
        self.latest = Moments(*self.moments)
        """What the last rollout added to `moments`, for merging with those of other workers."""

    def __call__(self, rollout: Rollout) -> np.ndarray:
        """The rollout's rewards, scaled by statistics that include it."""
        rewards, ends = rollout.rewards, rollout.terminated | rollout.truncated
        if is_shuffled(rollout):
            returns = np.empty(rewards.shape)
            for columns in without_repeats(rollout.origins):
                running = self.returns[rows := rollout.origins[columns]]
                own = rewards.take(columns, 1), ends.take(columns, 1)
                returns[:, columns] = _discount_forwards(*own, self.gamma, running)
                self.returns[rows] = running
        else:
            returns = _discount_forwards(rewards, ends, self.gamma, self.returns)
        self.latest = Moments.of(returns[rollout.active])
        self.moments[:] = Moments(*self.moments).merge(self.latest)
        return np.clip(rollout.rewards / np.float32(self.unit_of(self.moments)), -_REWARD_CLIP, _REWARD_CLIP)

    @staticmethod
    def unit_of(moments: np.ndarray) -> float:
        """What a scaler with these `moments` divides rewards by, which is its policy's `value_unit`."""
        known = Moments(*moments)
        # Returns that never vary have no spread to divide by; their size stands in for it.
        return float(max(np.sqrt(known.variance), abs(known.mean) / _REWARD_CLIP, 1e-8))


@njit(cache=True)
def _discount_forwards(rewards: np.ndarray, ends: np.ndarray, gamma: float, running: np.ndarray) -> np.ndarray:
    returns = np.empty(rewards.shape)
    for t in range(rewards.shape[0]):
        for row in range(rewards.shape[1]):
            returns[t, row] = gamma * running[row] + rewards[t, row]
            running[row] = 0.0 if ends[t, row] else returns[t, row]
    return returns
