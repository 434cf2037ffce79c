from zoo_core.api import AlgorithmSpec, Supports, hookimpl

API_VERSION = 1


@hookimpl
def zoo_algorithms() -> list[AlgorithmSpec]:
    return [
        AlgorithmSpec(
            name="sac",
            summary="Soft actor-critic with twin critics and an automatic temperature",
            trainer="zoo_sac.trainer:SAC",
            policy="zoo_sac.policy:SquashedPolicy",
            config="zoo_sac.config:SACConfig",
            supports=Supports(actions=("continuous", "discrete"), masks=True, unbounded_actions=False),
            presets="zoo_sac:presets/sac.toml",
            sb3="zoo_sac.sb3:SAC",
        ),
        AlgorithmSpec(
            name="tqc",
            summary="Truncated quantile critics: SAC whose critics learn the distribution of the return",
            trainer="zoo_sac.tqc:TQC",
            policy="zoo_sac.tqc:QuantilePolicy",
            config="zoo_sac.config:TQCConfig",
            supports=Supports(actions=("continuous",), unbounded_actions=False),
            presets="zoo_sac:presets/tqc.toml",
            sb3="zoo_sac.sb3:TQC",
        ),
    ]
