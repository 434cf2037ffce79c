from zoo_core.api import AlgorithmSpec, Supports, hookimpl

API_VERSION = 1


@hookimpl
def zoo_algorithms() -> list[AlgorithmSpec]:
    return [
        AlgorithmSpec(
            name=name,
            summary=summary,
            trainer=f"zoo_dqn.{trainer}",
            policy=f"zoo_dqn.{policy}",
            config=f"zoo_dqn.config:{config}",
            supports=Supports(actions=("discrete",), masks=True),
            presets=f"zoo_dqn:presets/{name}.toml",
            sb3={"dqn": "zoo_dqn.sb3:DQN", "qr-dqn": "zoo_dqn.sb3:QRDQN"}.get(name),
        )
        for name, summary, trainer, policy, config in [
            (
                "dqn",
                "Deep Q-learning with double targets, a dueling head, n-step returns and prioritized replay",
                "trainer:DQN",
                "policy:QPolicy",
                "DQNConfig",
            ),
            (
                "qr-dqn",
                "DQN that learns quantiles of the return",
                "qr_dqn:QRDQN",
                "qr_dqn:QuantilePolicy",
                "QRDQNConfig",
            ),
            (
                "rainbow",
                "DQN with a categorical distribution of returns and noisy layers",
                "rainbow:Rainbow",
                "rainbow:RainbowPolicy",
                "RainbowConfig",
            ),
            (
                "pqn",
                "Q(lambda) on many copies with LayerNorm, and no replay or target network",
                "pqn:PQN",
                "pqn:PQNPolicy",
                "PQNConfig",
            ),
        ]
    ]
