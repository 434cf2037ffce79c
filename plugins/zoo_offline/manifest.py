from zoo_core.api import AlgorithmSpec, Supports, hookimpl

API_VERSION = 1


@hookimpl
def zoo_algorithms() -> list[AlgorithmSpec]:
    return [
        AlgorithmSpec(
            name="bc",
            summary="Behaviour cloning: imitate the actions in a dataset",
            trainer="zoo_offline.bc:BehaviourCloning",
            policy="zoo_offline.bc:ClonedPolicy",
            config="zoo_offline.config:BCConfig",
            supports=Supports(masks=True, recurrence=True, workers=False, offline=True),
            presets="zoo_offline:presets/bc.toml",
        ),
        AlgorithmSpec(
            name="iql",
            summary="Implicit Q-learning: do better than a dataset's behaviour, by its rewards",
            trainer="zoo_offline.iql:IQL",
            policy="zoo_offline.iql:IQLPolicy",
            config="zoo_offline.config:IQLConfig",
            supports=Supports(masks=True, workers=False, offline=True),
            presets="zoo_offline:presets/iql.toml",
        ),
    ]
