"""The core's own pieces, registered as any plugin's are."""

from zoo_core.api import (
    CallbackSpec,
    EncoderSpec,
    EnvFactorySpec,
    EnvPackageSpec,
    ExecutorSpec,
    ObserverSpec,
    PreprocessorSpec,
    hookimpl,
)

API_VERSION = 1
_ATARI_IDS = ("ALE/*", "*-v0", "*-v4")


def _preprocessor(name: str, target: str, summary: str) -> PreprocessorSpec:
    return PreprocessorSpec(name=name, target=f"zoo_core.preprocessors.{target}", summary=summary)


@hookimpl
def zoo_preprocessors() -> list[PreprocessorSpec]:
    return [
        _preprocessor("none", "basic:Unchanged", "Leave the environment as it is"),
        _preprocessor("reward-clip", "basic:RewardClip", "Clip rewards while training"),
        _preprocessor("reward-scale", "basic:RewardScale", "Multiply rewards while training"),
        _preprocessor("time-limit", "basic:TimeLimit", "Cut episodes off after a number of steps"),
        _preprocessor("frame-stack", "frame_stack:FrameStack", "Show the last few observations together"),
        _preprocessor("action-subset", "actions:ActionSubset", "Keep some of the discrete actions"),
        _preprocessor("action-masks", "action_masks:ActionMasks", "Take masks from an action_masks() method"),
        _preprocessor("bin-actions", "actions:BinActions", "Turn continuous actions into choices"),
        _preprocessor("agent-id", "agent_id:AgentId", "Show each agent of a team which one it is"),
        _preprocessor("pad", "pad:Pad", "Fill observations and discrete actions to a size that environments share"),
        PreprocessorSpec(
            name="image",
            summary="Grey, resize and reorder the channels of images",
            target="zoo_core.preprocessors.image:Image",
            rule="zoo_core.preprocessors.image:has_large_image",
            matches="an image larger than 96 pixels a side",
        ),
        PreprocessorSpec(
            name="atari",
            summary="The standard Atari pipeline: frames skipped, grey, 84x84 and stacked",
            target="zoo_core.preprocessors.atari:Atari",
            ids=_ATARI_IDS,
            rule="zoo_core.preprocessors.atari:shows_screen",
            matches="an Atari game that shows its screen",
        ),
        _preprocessor("atari-pixel", "atari:AtariPixel", "The Atari pipeline, cropped and halved to 80x80 in colour"),
        PreprocessorSpec(
            name="atari-ram",
            summary="The Atari pipeline on the console's 128 bytes of memory",
            target="zoo_core.preprocessors.atari:AtariRam",
            ids=_ATARI_IDS,
            rule="zoo_core.preprocessors.atari:shows_ram",
            matches="an Atari game with obs_type=ram",
        ),
        _preprocessor("point-episodes", "atari:PointEpisodes", "A scored point ends the episode for learning only"),
        PreprocessorSpec(
            name="minigrid",
            summary="The view as one-hot planes, and a mission that varies as word ids",
            target="zoo_core.preprocessors.grid_worlds:MiniGrid",
            rule="zoo_core.preprocessors.grid_worlds:shows_mission",
            matches="a MiniGrid or BabyAI observation, with its mission",
        ),
        PreprocessorSpec(
            name="minatar",
            summary="Begin each episode with no sticky action, so that a resume is exact",
            target="zoo_core.preprocessors.grid_worlds:MinAtar",
            ids=("MinAtar/*",),
            rule="zoo_core.preprocessors.grid_worlds:is_minatar",
            matches="a MinAtar game",
        ),
    ]


@hookimpl
def zoo_env_factories() -> list[EnvFactorySpec]:
    return [
        EnvFactorySpec(
            name="gymnasium",
            summary="Any Gymnasium environment; the default",
            target="zoo_core.envs.gymnasium_factory:GymnasiumFactory",
        ),
        EnvFactorySpec(
            name="pettingzoo",
            summary="Parallel and turn-based PettingZoo environments",
            target="zoo_core.envs.worlds.pettingzoo:PettingZooFactory",
        ),
        EnvFactorySpec(
            name="compiled",
            summary="The five classic control tasks in machine code, so that a whole rollout is one call",
            target="zoo_core.envs.compiled.classic_control:CompiledFactory",
        ),
        EnvFactorySpec(
            name="envpool",
            summary="EnvPool's C++ versions of Gymnasium's own environments; a resume begins new episodes",
            target="zoo_core.envs.batched.envpool:EnvPoolFactory",
        ),
        EnvFactorySpec(
            name="ale",
            summary="ale-py's own batch of Atari games; a resume begins new episodes",
            target="zoo_core.envs.batched.ale:AleFactory",
            rule="zoo_core.envs.batched.ale:suits",
        ),
    ]


def _package(name: str, target: str, extra: str, *ids: str) -> EnvPackageSpec:
    install = f"pip install {name}" + (f' (or in a clone of zoo-core: pip install ".[{extra}]")' if extra else "")
    return EnvPackageSpec(name=name, summary=", ".join(ids), target=target, ids=ids, install=install)


@hookimpl
def zoo_env_packages() -> list[EnvPackageSpec]:
    robots = ("Fetch*", "Hand*", "PointMaze_*", "AntMaze_*", "Adroit*", "FrankaKitchen-*")
    roads = ("highway-*", "merge-*", "roundabout-*", "parking-*", "intersection-*", "racetrack-*")
    return [
        _package("ale-py", "ale_py", "atari", "ALE/*", "*NoFrameskip-*"),
        _package("minigrid", "minigrid", "minigrid", "MiniGrid-*", "BabyAI-*"),
        _package("minatar", "minatar.gym:register_envs", "minatar", "MinAtar/*"),
        _package("popgym", "popgym", "popgym", "popgym-*"),
        _package("gymnasium-robotics", "gymnasium_robotics", "robotics", *robots),
        _package("highway-env", "highway_env", "", *roads),
        _package("shimmy", "shimmy", "", "dm_control/*"),
    ]


@hookimpl
def zoo_encoders() -> list[EncoderSpec]:
    summaries = {
        "auto": "Dense layers for vectors, a CNN for each image, joined for mixed observations",
        "mlp": "Dense layers on everything, flattened",
        "nature-cnn": "Convolutions of 32, 64 and 64 channels, then 512 units",
        "small-cnn": "Convolutions of 16 and 32 channels, then 256 units; suits CPUs",
        "sb3-cnn": "Stable-Baselines3's network for images: nature-cnn's features, then the rest of `hidden`",
        "motion-cnn": "A small CNN for stacked frames that sees what moves, and only the edges of what does not",
    }
    return [
        EncoderSpec(name=name, summary=summary, target=f"zoo_core.nets.encoders:{name.replace('-', '_')}")
        for name, summary in summaries.items()
    ]


@hookimpl
def zoo_executors() -> list[ExecutorSpec]:
    return [
        ExecutorSpec(name="inline", summary="In this process", target="zoo_core.executors.inline:InlineExecutor"),
        ExecutorSpec(
            name="process", summary="Processes on this machine", target="zoo_core.executors.process:ProcessExecutor"
        ),
        ExecutorSpec(name="ray", summary="Actors on a Ray cluster", target="zoo_core.executors.ray:RayExecutor"),
    ]


@hookimpl
def zoo_callbacks() -> list[CallbackSpec]:
    return [
        CallbackSpec(
            name="early-stopping",
            summary="Stop after so many evaluations with no gain, as in early-stopping(patience=5)",
            target="zoo_core.training.callbacks.built_in:EarlyStopping",
        ),
        CallbackSpec(
            name="save-policy",
            summary="Keep a policy every so many steps, as in save-policy(every=10000)",
            target="zoo_core.training.callbacks.built_in:SavePolicy",
        ),
    ]


@hookimpl
def zoo_observers() -> list[ObserverSpec]:
    return [
        ObserverSpec(
            name="tensorboard",
            summary="Curves and hyperparameters for TensorBoard",
            target="zoo_core.training.observers.tensorboard:TensorBoard",
            default=True,
        ),
        *(
            ObserverSpec(
                name=name, summary=summary, target=f"zoo_core.training.observers.{target}", uses_network=name != "csv"
            )
            for name, target, summary in [
                ("csv", "csv_file:Csv", "metrics.csv and settings.csv in the run's folder"),
                ("mlflow", "mlflow_tracker:MLflow", "Settings, metrics and policies for MLflow"),
                ("wandb", "wandb_tracker:WandB", "Settings, metrics and policies for Weights & Biases"),
            ]
        ),
    ]
