"""The fast mode: a batch is made of whichever rollouts come first, so no worker waits for a slower one."""

import logging
from collections import Counter, deque

import numpy as np

from zoo_core.experience.asynchronous.pipelined import WAIT_SECONDS, Order, PipelinedCollector, Share
from zoo_core.experience.asynchronous.rollout import AsyncRollout, cut, side_by_side

_log = logging.getLogger("zoo")
_LEAST_DROPS = 10


class FirstComeCollector(PipelinedCollector):
    exact = False

    def _next(self, steps: int) -> AsyncRollout:
        while self._receive(0):
            pass
        self._note("queue", len(self._queue) / len(self._shares))
        parts: list[AsyncRollout] = []
        dropped: list[AsyncRollout] = []
        missing = self.rows
        while True:
            while missing and self._queue:
                missing -= self._take(missing, parts, dropped)
            for share in self._shares:
                self._keep_busy(share, steps)
            if not missing:
                break
            self._receive(WAIT_SECONDS)
        batch = side_by_side(parts)
        for rollout in dropped:  # nothing is learnt from them, but the environments did go through them
            batch.env_steps += rollout.env_steps
            batch.episodes += rollout.episodes
        self._note("dropped", sum(rollout.env_steps for rollout in dropped) / batch.env_steps)
        self._note("workers", sum(map(self._keeps_up, self._shares)))
        return batch

    def _arrived(self, share: Share, rollout: AsyncRollout) -> None:
        self._queue.append((share, rollout))
        self._queued[share.index] += 1
        self._made[share.index] += 1

    def _forget_rollouts(self) -> None:
        self._queue = deque[tuple[Share, AsyncRollout]]()
        self._queued, self._made, self._dropped = Counter[int](), Counter[int](), Counter[int]()
        self._noise = [deque[np.ndarray](maxlen=self._config.rollouts_ahead + 2) for _ in self._shares]
        self._warned = set[str]()

    def _take(self, most: int, parts: list[AsyncRollout], dropped: list[AsyncRollout]) -> int:
        """Move up to `most` columns of the first rollout in the queue to `parts`; gives their number."""
        share, rollout = self._queue.popleft()
        width, stale = len(rollout.origins), self.version - rollout.versions[0] > self._config.max_lag
        if width > most and not stale:
            first, rest = cut(rollout, most)
            parts.append(first)
            self._queue.appendleft((share, rest))
            return most
        self._queued[share.index] -= 1
        (dropped if stale else parts).append(rollout)
        self._dropped[share.index] += bool(stale)
        if self._dropped[share.index] >= max(_LEAST_DROPS, self._made[share.index] / 4):
            self._warn(
                "drops",
                f"Over a quarter of worker {share.index}'s rollouts came more than max_lag={self._config.max_lag} "
                "batches late, and nothing is learnt from those. Raise `max_lag`, or make rollouts longer.",
            )
        return 0 if stale else width

    def _keep_busy(self, share: Share, steps: int) -> None:
        if share.retired or (share.calls and share.calls[0] is None):  # orders would grow old while it starts
            return
        noise = self._noise[share.index]
        while len(share.calls) + self._queued[share.index] < self._config.rollouts_ahead:
            if not noise:
                # A policy draws for all rows at once, and each row's noise may go on from one draw to the next.
                drawn = self._policy.draw_noise(self._rng, steps, self.rows)
                for each, own in zip(self._shares, self._noise, strict=True):
                    own.append(drawn[:, each.rows].copy())
            self._order(share, noise.popleft())

    def _keeps_up(self, share: Share) -> bool:
        if not share.calls:
            return not share.retired
        if not isinstance(call := share.calls[0], Order):
            return False
        late = self.version - call.version > self._config.max_lag
        if late and self._seems_hung(share):
            self._warn(
                f"silence {share.index}",
                f"Worker {share.index} has given no answer for {self._pipeline.silence(share.index):.0f} s, and the "
                "run goes on without it. To have it replaced, set --worker-deadline to the most a rollout may take.",
            )
        return not late

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            _log.warning(message)
