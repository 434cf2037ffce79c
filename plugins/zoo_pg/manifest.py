from zoo_core.api import AlgorithmSpec, Supports, hookimpl

API_VERSION = 1


@hookimpl
def zoo_algorithms() -> list[AlgorithmSpec]:
    return [
        AlgorithmSpec(
            name=name,
            summary=summary,
            trainer="zoo_pg.trainer:PolicyGradient",
            policy="zoo_core.nets:ActorCritic",
            config=f"zoo_pg.config:{config}",
            supports=Supports(masks=True, recurrence=True),
            presets="zoo_pg:presets/presets.toml",
            sb3="zoo_pg.sb3:PPO" if name == "ppo" else None,
        )
        for name, config, summary in [
            ("pg", "PGConfig", "Policy gradients with a clipped surrogate and an adaptive KL penalty"),
            ("ppo", "PPOConfig", "Proximal policy optimisation with a clipped surrogate"),
        ]
    ]
