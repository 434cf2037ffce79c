from zoo_core.api import AlgorithmSpec, Supports, hookimpl

API_VERSION = 1


@hookimpl
def zoo_algorithms() -> list[AlgorithmSpec]:
    single = [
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
    team = AlgorithmSpec(
        name="mappo",
        summary="PPO for a team of agents, with a critic that sees the whole world",
        trainer="zoo_pg.mappo:MAPPO",
        policy="zoo_pg.team_networks:TeamPolicy",
        config="zoo_pg.config:MAPPOConfig",
        supports=Supports(masks=True, recurrence=True),
        presets="zoo_pg:presets/mappo.toml",
    )
    return [*single, team]
