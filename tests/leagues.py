"""Small leagues."""

from tiny_runs import TINY, contents, lines_of

GUESSING = "small_worlds:Guessing"
QUIET = {"tensorboard": False, "eval_episodes": 2, "eval_max_steps": 30, "preset": "none"}


def agent(algorithm, **more):
    return {"algorithm": algorithm, "config": TINY[algorithm], **more}


RIVALS = [agent("dqn", name="seekers", ids="seeker_*"), agent("ppo", name="hider", ids="hider_0")]
TWO_CLOCKS = [{"env": "CartPole-v1", "name": "pole", "steps": 120}, {"env": "Acrobot-v1", "name": "bot", "every": 3}]


def outcome(folder):
    return {path.name: contents(path) for path in folder.glob("*.safetensors")}, lines_of(folder)
