"""Rejax on a speed row, with gymnax's environment. Its compiling is left out, and it keeps no logs."""

import functools

import jax
import rejax
from speed_rows import Row

from speed_sides.stopwatch import Stopwatch, Timing

_STEPS_A_CALL = {"PPO": 16_384, "SAC": 512}
"""Enough that the return to Python takes under a thousandth of the time."""
_compiled = {}


def create(row: Row):
    work, common = row.ours, {"env": row.env, "num_envs": row.copies}
    if row.peer_class == "SAC":
        sizes = {"batch_size": work["batch_size"], "fill_buffer": work["learning_starts"] - 1}
        return rejax.SAC.create(**common, **sizes, hidden_layer_sizes=work["hidden"], learning_rate=1e-3, polyak=0.995)
    return rejax.PPO.create(
        **common,
        agent_kwargs={"activation": work.get("activation", "tanh"), "hidden_layer_sizes": (64, 64)},
        num_steps=work["rollout_steps"],
        num_minibatches=row.copies * work["rollout_steps"] // work["minibatch_size"],
        num_epochs=work["epochs"],
        learning_rate=work["learning_rate"],
        max_grad_norm=0.5,
        ent_coef=0.0,
    )


def count_weights(row: Row) -> int:
    state = create(row).init_state(jax.random.PRNGKey(0))
    trained = [getattr(state, name).params for name in ("actor_ts", "critic_ts", "alpha_ts") if hasattr(state, name)]
    return sum(each.size for each in jax.tree.leaves(trained))


def compile_training(row: Row):
    """The loop of Rejax's own `train`, without its evaluations, and the state to begin from."""
    algorithm = create(row)
    rounds = _STEPS_A_CALL[row.peer_class] // (row.copies * row.ours.get("rollout_steps", 1))
    train = jax.jit(functools.partial(jax.lax.fori_loop, 0, rounds, lambda _, state: algorithm.train_iteration(state)))
    state = train(algorithm.init_state(jax.random.PRNGKey(0)))
    # The first call settles the types of the state. From here on, a call cannot compile again.
    return train.lower(state).compile(), state


def time_row(row: Row, seconds: float, threads: int, workers: int) -> Timing:
    if repr(row) not in _compiled:
        _compiled[repr(row)] = compile_training(row)
    train, state = _compiled[repr(row)]
    with Stopwatch(row.warm_up, seconds) as stopwatch:
        while True:
            state = train(state)
            stopwatch.mark(int(state.global_step), lambda state=state: int(state.actor_ts.step))
    return stopwatch.timing
