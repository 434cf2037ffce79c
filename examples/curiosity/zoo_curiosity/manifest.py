from zoo_core.api import AlgorithmSpec, Supports, hookimpl

API_VERSION = 1

spec = AlgorithmSpec(
    name="curious-ppo",
    summary="PPO with a bonus for novel observations, by random network distillation",
    trainer="zoo_curiosity.trainer:CuriousPPO",
    policy="zoo_core.nets:ActorCritic",
    config="zoo_curiosity.trainer:CuriousConfig",
    supports=Supports(masks=True, recurrence=True),
    presets="zoo_curiosity:presets.toml",
)


@hookimpl
def zoo_algorithms() -> list[AlgorithmSpec]:
    return [spec]
