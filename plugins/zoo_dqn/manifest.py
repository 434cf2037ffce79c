from zoo_core.api import AlgorithmSpec, Supports, hookimpl

API_VERSION = 1


@hookimpl
def zoo_algorithms() -> list[AlgorithmSpec]:
    return [
        AlgorithmSpec(
            name="dqn",
            summary="Deep Q-learning with double targets, a dueling head, n-step returns and prioritized replay",
            trainer="zoo_dqn.trainer:DQN",
            policy="zoo_dqn.policy:QPolicy",
            config="zoo_dqn.config:DQNConfig",
            supports=Supports(actions=("discrete",), masks=True),
            presets="zoo_dqn:presets/dqn.toml",
        )
    ]
