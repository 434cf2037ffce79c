from zoo_core.api import AlgorithmSpec, Supports, hookimpl

API_VERSION = 1


@hookimpl
def zoo_algorithms() -> list[AlgorithmSpec]:
    return [
        AlgorithmSpec(
            name="a2c",
            summary="Advantage actor-critic: one update for each short rollout",
            trainer="zoo_a3c.a2c:A2C",
            policy="zoo_core.nets:ActorCritic",
            config="zoo_a3c.config:A2CConfig",
            supports=Supports(masks=True, recurrence=True),
            presets="zoo_a3c:presets/a2c.toml",
            sb3="zoo_a3c.sb3:A2C",
        ),
        AlgorithmSpec(
            name="a3c",
            summary="Asynchronous advantage actor-critic: workers send gradients as they finish them",
            trainer="zoo_a3c.a3c:A3C",
            policy="zoo_core.nets:ActorCritic",
            config="zoo_a3c.config:A3CConfig",
            supports=Supports(masks=True, recurrence=True, reproducible="one-worker"),
            presets="zoo_a3c:presets/a3c.toml",
        ),
        AlgorithmSpec(
            name="impala",
            summary="Actor-critic whose workers keep acting while it learns, corrected for their lag by V-trace",
            trainer="zoo_a3c.impala:IMPALA",
            policy="zoo_core.nets:ActorCritic",
            config="zoo_a3c.config:IMPALAConfig",
            supports=Supports(masks=True, recurrence=True, reproducible="one-worker"),
            presets="zoo_a3c:presets/impala.toml",
        ),
    ]
