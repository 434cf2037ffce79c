"""Fills a trainer's replay from the run's dataset, so that no algorithm needs code for that."""

from zoo_core.api import InputError
from zoo_core.datasets.loading import as_rollouts
from zoo_core.training.league import League
from zoo_core.training.planning.datasets import read_dataset


def fill_replay(league: League) -> list[str]:
    """Gives notes for the user. A buffer that a checkpoint has brought back is left as it is."""
    agent = next(iter(league.agents.values()))
    plan, trainer, context = agent.plan, agent.trainer, agent.context
    if plan.settings.dataset is None or plan.algorithm.spec.supports.offline:
        return []
    from zoo_core.experience import Replay  # a run without replay does not wait for its kernels

    replays = [value for value in vars(trainer).values() if isinstance(value, Replay)]
    if len(replays) != 1:
        raise InputError(
            f"--dataset fills the one `Replay` among a trainer's attributes, and {type(trainer).__name__} has "
            f"{len(replays)}. Leave it out."
        )
    if (replay := replays[0]).added:
        return []
    if fields := [*{**plan.config.extra_fields(), **trainer.network.extra_fields()}]:
        raise InputError(f"A dataset does not hold the extra fields {', '.join(fields)}. Leave out --dataset.")
    data, notes = read_dataset(plan)
    if len(data) > replay.capacity:
        raise InputError(
            f"The dataset has {len(data):,} steps, and the replay buffer holds {replay.capacity:,}. Use --set "
            f"buffer_size={len(data) + context.total_steps} to keep them all to the end."
        )
    if hasattr(trainer, "collector"):
        replay.connect(context, trainer.collector)
    normalizer = None if context.steps else getattr(trainer.network, "normalizer", None)
    for rollout in as_rollouts(data, replay._storage.rows):
        replay.add(rollout)
        if normalizer is not None:
            normalizer.update(replay.as_replayed(rollout.observations[:, 0]))
    if len(replay) < len(data):
        notes.append(f"The replay buffer keeps the last {len(replay):,} of them. Raise `buffer_size` for all.")
    return notes
