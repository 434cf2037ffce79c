"""The deterministic mode: every rollout has all the rows in order, and weights of a fixed age."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from zoo_core.experience.acting.rollouts import in_order_of_ending
from zoo_core.experience.asynchronous.collector import RolloutQueue
from zoo_core.experience.asynchronous.pipelined import WAIT_SECONDS, PipelinedCollector, Share
from zoo_core.experience.asynchronous.rollout import AsyncRollout, side_by_side


class OrderedCollector(PipelinedCollector):
    exact = True

    def _next(self, steps: int) -> AsyncRollout:
        queue = self._queue
        queue.keep_length(steps)
        while self._receive(0):
            pass
        self._note("queue", len(queue) + sum(map(len, self._parts)) / len(self._parts))
        while len(queue) + self._unfinished <= self._config.rollouts_ahead:
            noise = self._policy.draw_noise(self._rng, steps, self.rows)
            for share in self._shares:
                self._order(share, noise[:, share.rows].copy())
            self._unfinished += 1
        while not queue:
            self._receive(WAIT_SECONDS)
        return queue.popleft()

    def _arrived(self, share: Share, rollout: AsyncRollout) -> None:
        self._parts[share.index].append(rollout)
        if all(self._parts):
            whole = side_by_side([own.popleft() for own in self._parts])
            whole.episodes = in_order_of_ending(whole.episodes, whole.resets)
            self._queue.append(whole)
            self._unfinished -= 1

    def _forget_rollouts(self) -> None:
        self._queue, self._unfinished = RolloutQueue(), 0
        self._parts = [deque[AsyncRollout]() for _ in self._shares]

    def _state(self) -> dict[str, Any]:
        """With every order carried out, the state depends neither on the clock nor on the number of workers."""
        self._wait_for_all()
        return super()._state() | self._queue.state_dict()

    def _load(self, state: Mapping[str, Any]) -> None:
        super()._load(state)
        self._queue.load(state, self._config.rollouts_ahead)
