"""Workers in this process that act ahead on a made-up clock, so that a test decides who is slow, hangs or dies."""

import math
import pickle
from collections import deque

import gymnasium
import numpy as np

from zoo_core.executors.arrays import ArrayHandle, Broadcast
from zoo_core.executors.host import CLOSE, Host
from zoo_core.executors.pool import Pool, WorkerLost
from zoo_core.executors.process import ProcessExecutor


class Odometer(gymnasium.Env):
    """Shows a number drawn at reset and the step. An episode has seven steps, and the action is the reward."""

    observation_space = gymnasium.spaces.Box(0, 100, (2,))
    action_space = gymnasium.spaces.Discrete(3)
    level = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.t = self.np_random.random(), 0
        return np.float32([self.tag, 0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.tag, self.t]), float(action), False, self.t == 7, {}


class Paced(ProcessExecutor):
    """Worker i takes `paces[i]` ticks a call, or one. Time passes only while the driver waits, or by `now += ticks`."""

    paces = (1, 2.3, 4.1)

    def __init__(self, **settings):
        super().__init__(**settings)
        self.paces, self.now, self.broadcasts = dict(enumerate(self.paces)), 0.0, 0

    def unbuilt_pool(self, builders, seed):
        self.pool = _PacedPool(self, builders, seed)
        return self.pool

    def kill(self, index):
        self.pool.hosts[index] = None

    def hang(self, index):
        self.pool.hung.add(index)


class _PacedPool(Pool):
    def __init__(self, executor, builders, seed):
        super().__init__(executor, builders, seed)
        self.executor, self.hosts, self.calls, self.hung = executor, {}, {}, set()

    def launch(self, index):
        self.hosts[index], self.calls[index] = Host(), deque()

    def broadcast(self, array):
        self.executor.broadcasts += 1
        (handle := ArrayHandle()).bind(array.copy())
        return Broadcast(handle)

    def transmit(self, index, request, attached=None):
        calls, executor = self.calls[index], self.executor
        if pickle.loads(request)[0] == CLOSE:
            self.hung.discard(index)
        start = max(executor.now, calls[-1][0]) if calls else executor.now
        calls.append((start + executor.paces.get(index, 1), request))

    def ready(self, indices, timeout):
        due = {i: math.inf if i in self.hung else self.calls[i][0][0] if self.hosts[i] else 0 for i in indices}
        if timeout and min(due.values()) < math.inf:
            self.executor.now = max(self.executor.now, min(due.values()))
        return [index for index in indices if due[index] <= self.executor.now]

    def fetch(self, index):
        if self.hosts[index] is None:
            raise WorkerLost("was killed")
        return pickle.loads(self.hosts[index].answer(self.calls[index].popleft()[1]))

    def stop(self, index):
        self.hung.discard(index)
