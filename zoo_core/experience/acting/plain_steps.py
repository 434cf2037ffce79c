"""The loop over one copy of a Gymnasium environment, in machine code that calls its `step` through Python's C API.

A batch spreads the Python around a step over its rows, but with one row that costs half as much as CartPole does. This
loop takes the plain steps: with an observation that fits as it is, and nothing of ours in the info. It hands any other
result to `LocalVectorEnv.step`, which alone names faults, and it leaves the next episode's reset to Python too.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from zoo_core.accel.codegen import native
from zoo_core.accel.codegen.target import host
from zoo_core.accel.routine import Routine
from zoo_core.api import Episode, VectorEnv
from zoo_core.envs.actions import ActionCodec, Reals
from zoo_core.envs.batched.copies import Copy
from zoo_core.envs.batched.vector import LocalVectorEnv
from zoo_core.envs.result_checks import Misfit
from zoo_core.experience.acting.plain_loop import COUNT, ENDED, KNOWN, LOOP, PENDING, SCORE, TAKEN

_MOST_STEPS = 256


class PlainSteps:
    @classmethod
    def of(cls, env: VectorEnv, actions: np.ndarray, act: Routine, record: Routine) -> "PlainSteps | None":
        """None for an environment whose steps are never plain."""
        if type(env) is not LocalVectorEnv or (plain := env.plain_copy()) is None:
            return None
        return cls(env, *plain, actions, act, record)

    def __init__(
        self, env: LocalVectorEnv, copy: Copy, codec: ActionCodec, actions: np.ndarray, act: Routine, record: Routine
    ) -> None:
        self._env, self._copy, self._actions, self._record = env, copy, actions, record
        self._log = np.zeros((_MOST_STEPS, *actions.shape[1:]), actions.dtype)
        self._active = env.active.data
        self._results: list[Any] = []
        leaf, terms, decoded = codec.leaves[0], np.zeros((0, 4)), np.zeros(0)
        decode: Any = lambda: codec.decode(actions)[0]  # noqa: E731
        if isinstance(leaf, Reals) and leaf.space is codec.space and leaf.space.shape and leaf.space.dtype.char in "fd":
            terms = np.stack([leaf.scale, leaf.centre, leaf.low, leaf.high], 1)
            decoded = np.zeros(leaf.space.shape, leaf.space.dtype.name)
            decode = decoded.copy
        one_hot = isinstance(space := copy.env.observation_space, Discrete)
        first = space.start if isinstance(space, Discrete) else 0
        shape = np.array(env.successors.shape[1:], np.int64)
        numbers = (0, 0, 0, 0, len(codec.options), len(terms), decoded.itemsize == 8, actions.nbytes, len(shape))
        arrays = (actions, terms, decoded, self._log, shape, env.successors, env.observations, env.rewards)
        objects = (copy.stepped.step, codec.options, decode, self._results, *KNOWN.values())
        routines = (act.address, act.table.ctypes.data, record.address, record.table.ctypes.data)
        addresses = (*routines, *(array.ctypes.data for array in arrays), *map(id, objects))
        table = np.array([*numbers, env.successors.size, first, one_hot, *addresses], np.int64)
        self._words: Any = table.data
        self._reals: Any = table.view(np.float64).data
        code = native.load(LOOP, host())
        self._loop = native.as_function(code.address, table.ctypes.data, False, (code, table, arrays, objects, act))

    def run(self, count: int, episodes: list[Episode]) -> None:
        """Take `count` steps, or fewer if the policy fails or the copy stops playing."""
        env, copy, words, results = self._env, self._copy, self._words, self._results
        while count:
            env.before_plain_steps()
            words[COUNT] = allowed = count if count < _MOST_STEPS else _MOST_STEPS
            self._reals[SCORE] = copy.keeper.score
            try:
                self._loop()
            except Misfit as misfit:
                results.append(misfit)
            taken, pending = words[TAKEN], words[PENDING]
            if copy.bare:
                copy.keeper.score = self._reals[SCORE]
            if pending == ENDED:
                episodes += env.end_plain_episode(taken + 1, results.pop())
            else:
                env.after_plain_steps(self._log[:taken])
                if not (pending or results):
                    count = count - taken if taken == allowed else 0
                    continue
                episodes += env.step(self._actions, [results.pop()] if results else ())
            self._record.run()
            count = count - taken - 1 if self._active[0] else 0
