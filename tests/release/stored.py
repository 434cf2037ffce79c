"""Where the fixtures of format 1 are, and how the outputs that were stored with them are read from a policy.

The first release wrote all of them. Never write them again: migrate.
"""

import json
from pathlib import Path

import numpy as np
import torch

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


def read(path):
    return json.loads(path.read_text())


def played_actions(agent, env, episodes=4):
    env, actions = agent.wrap(env), []
    for seed in range(episodes):
        (observation, info), over = env.reset(seed=seed), False
        while not over:
            actions.append(agent.act(observation, info))
            observation, _, over, _, info = env.step(actions[-1])
    return np.array(actions)


@torch.no_grad()
def network_outputs(algorithm, policy, observations):
    """Real numbers behind the actions, which between them depend on every layer."""
    observations = torch.tensor(observations)
    state = torch.linspace(-1, 1, policy.state_size).repeat(len(observations), 1)
    actions, next_state = policy(observations, None, state, None)
    outputs = {"actions": actions, "next_state": next_state}
    if algorithm == "dqn":
        outputs["values"] = policy.q(policy.normalizer(observations))
    elif algorithm == "sac":
        inputs = policy.normalizer(observations)
        outputs["values"] = policy.critics(inputs, actions)
        outputs["log_probs"] = policy.actor(inputs, torch.ones_like(actions))[1]
    elif algorithm in ("es", "online-es"):
        outputs["preferences"] = policy.outputs(observations)
    else:
        distribution, outputs["values"] = policy.assess(observations, None, state)
        outputs["log_probs"] = distribution.log_prob(torch.ones_like(actions))
    return {name: output.numpy() for name, output in outputs.items() if output.numel()}
