"""Where the fixtures are, and how the outputs that were stored with them are read from a policy.

Each format has a folder, which the release that brought that format wrote. Never write one again: migrate.
"""

import json
from pathlib import Path

import numpy as np
import torch

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
FORMATS = sorted(FIXTURES.parent.glob("format-*"))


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


def agent_actions(agent, observations):
    """One after the other, with every action allowed. `observations` are as their space's `to_jsonable` gave them."""
    layout = agent.policy.spaces.action
    info = {"action_mask": np.ones(layout.options, bool)} if layout.masked else None
    return np.array([agent.act(each, info) for each in agent._observation_codec.space.from_jsonable(observations)])


@torch.no_grad()
def network_outputs(algorithm, agent, observations):
    """Real numbers behind the actions, which between them depend on every layer."""
    policy, raw = agent.policy, agent._observation_codec.space.from_jsonable(observations)
    observations = torch.tensor(agent._encode(raw, None, needs_mask=False).observations)
    state = torch.linspace(-1, 1, policy.state_size).repeat(len(observations), 1)
    actions, next_state = policy(observations, None, state, None)
    inputs, outputs = policy.normalizer(observations), {"actions": actions, "next_state": next_state}
    if algorithm in ("dqn", "qr-dqn", "pqn"):
        outputs["values"] = policy.q(inputs)
    elif algorithm == "rainbow":
        outputs["values"] = policy.q(inputs)
        outputs["noisy_values"] = policy.q(inputs, torch.linspace(-1, 2, policy.noise_size))
    elif algorithm in ("sac", "tqc", "td3", "ddpg"):
        outputs["values"] = policy.critics(inputs, actions)
        if policy.spaces.action.choices:
            outputs["log_probs"] = policy.actor(inputs, None).log_prob(torch.ones_like(actions))
        elif algorithm in ("sac", "tqc"):
            outputs["log_probs"] = policy.actor(inputs, torch.ones_like(actions))[1]
    elif algorithm in ("es", "online-es"):
        outputs["preferences"] = policy.outputs(observations)
    elif algorithm == "mappo":
        outputs["log_probs"] = policy.distribution(observations, None, state)[0].log_prob(torch.ones_like(actions))
    else:
        distribution, outputs["values"] = policy.assess(observations, None, state)
        outputs["log_probs"] = distribution.log_prob(torch.ones_like(actions))
    return {name: output.numpy() for name, output in outputs.items() if output.numel()}
