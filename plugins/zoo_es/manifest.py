from zoo_core.api import AlgorithmSpec, Supports, hookimpl

API_VERSION = 1


@hookimpl
def zoo_algorithms() -> list[AlgorithmSpec]:
    return [
        AlgorithmSpec(
            name="es",
            summary="Evolution strategies (openai, ars, snes, cma or your own), with task sets",
            trainer="zoo_es.trainer:Evolution",
            policy="zoo_es.policy:EvolvedPolicy",
            config="zoo_es.config:ESConfig",
            supports=Supports(masks=True),
            presets="zoo_es:presets/es.toml",
        ),
        AlgorithmSpec(
            name="online-es",
            summary="Steady-state evolution, for a world that never resets",
            trainer="zoo_es.online:OnlineEvolution",
            policy="zoo_es.policy:EvolvedPolicy",
            config="zoo_es.config:OnlineESConfig",
            supports=Supports(masks=True, workers=False),
            presets="zoo_es:presets/online-es.toml",
        ),
    ]
