from zoo_core.api import AlgorithmSpec, Supports, hookimpl

API_VERSION = 1


@hookimpl
def zoo_algorithms() -> list[AlgorithmSpec]:
    summaries = {
        "td3": "A deterministic actor with twin critics, smoothed targets and delayed updates",
        "ddpg": "Deep deterministic policy gradient: TD3 without its three additions",
    }
    return [
        AlgorithmSpec(
            name=name,
            summary=summary,
            trainer="zoo_td3.trainer:TD3",
            policy="zoo_td3.policy:DeterministicPolicy",
            config=f"zoo_td3.config:{name.upper()}Config",
            supports=Supports(actions=("continuous",), unbounded_actions=False),
            presets="zoo_td3:presets/presets.toml",
            sb3=f"zoo_td3.sb3:{name.upper()}",
        )
        for name, summary in summaries.items()
    ]
