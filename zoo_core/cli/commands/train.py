"""`zoo train` and `zoo resume`."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

import typer

from zoo_core.cli.console import Debug, Json, Output, TrustCode, command, typed_path
from zoo_core.registry.text import parse_assignments
from zoo_core.settings.run import RunSettings
from zoo_core.training.monitoring.monitor import Monitor, RunResult
from zoo_core.training.signals import Interrupted

# Numbers arrive as text and are converted by their setting's type, so that 1e6 and 1_000_000 work.
Text = str | None
Texts = list[str] | None
_SET_HELP = "Change a setting of the algorithm from here on. With several agents, AGENT.KEY changes it for one."
_ENV_HELP = "A Gymnasium id, module:callable or file.py:callable. An offline algorithm needs none."
_ENDINGS = {
    "steps": "Finished",
    "return": "Reached the return",
    "callback": "Stopped by a callback",
    "time": "Stopped at the time limit",
    "signal": "Stopped by a signal",
}


def _option(field: str, metavar: str, flag: str | None = None) -> Any:
    flag = flag or "--" + field.replace("_", "-")
    return typer.Option(flag, metavar=metavar, help=RunSettings.model_fields[field].description, show_default=False)


def train(
    algorithm: Annotated[
        str, typer.Argument(metavar="ALGO", help="A name from `zoo list algorithms`, or file.py:name.")
    ],
    env: Annotated[Text, typer.Argument(metavar="ENV", help=_ENV_HELP, show_default=False)] = None,
    dataset: Annotated[Text, _option("dataset", "DIR|ID")] = None,
    steps: Annotated[Text, _option("steps", "N")] = None,
    seed: Annotated[Text, _option("seed", "S")] = None,
    config: Annotated[Texts, _option("config", "KEY=VALUE", "--set")] = None,
    preset: Annotated[Text, _option("preset", "NAME|FILE|none")] = None,
    out: Annotated[
        Text, typer.Option(metavar="DIR", help="A new or empty folder for the run. By default, a new one in runs/.")
    ] = None,
    workers: Annotated[Text, _option("workers", "W")] = None,
    executor: Annotated[Text, _option("executor", "NAME")] = None,
    address: Annotated[Text, _option("address", "A")] = None,
    worker_deadline: Annotated[Text, _option("worker_deadline", "SECONDS")] = None,
    worker_restarts: Annotated[Text, _option("worker_restarts", "N")] = None,
    threads: Annotated[Text, _option("threads", "N")] = None,
    device: Annotated[Text, _option("device", "D")] = None,
    no_accel: Annotated[
        bool, typer.Option("--no-accel", help="Run the networks in plain PyTorch, without compiling them.")
    ] = False,
    preprocess: Annotated[Text, _option("preprocess", "A,B")] = None,
    env_args: Annotated[Texts, _option("env_args", "KEY=VALUE", "--env-arg")] = None,
    eval_env_args: Annotated[Texts, _option("eval_env_args", "KEY=VALUE", "--eval-env-arg")] = None,
    env_factory: Annotated[Text, _option("env_factory", "NAME")] = None,
    ids: Annotated[Text, _option("ids", "A*,B")] = None,
    max_agents: Annotated[Text, _option("max_agents", "N")] = None,
    eval_every: Annotated[Text, _option("eval_every", "N")] = None,
    eval_episodes: Annotated[Text, _option("eval_episodes", "N")] = None,
    eval_max_steps: Annotated[Text, _option("eval_max_steps", "N")] = None,
    eval_stochastic: Annotated[bool, _option("eval_stochastic", "")] = False,
    checkpoint_every: Annotated[Text, _option("checkpoint_every", "N")] = None,
    keep_checkpoints: Annotated[Text, _option("keep_checkpoints", "N|all")] = None,
    upload: Annotated[Text, _option("upload", "URL")] = None,
    objective: Annotated[Text, _option("objective", "[min:]TAG")] = None,
    stop_at_return: Annotated[Text, _option("stop_at_return", "R")] = None,
    max_time: Annotated[Text, _option("max_time", "T")] = None,
    init_from: Annotated[Text, _option("init_from", "FILE")] = None,
    init_except: Annotated[Text, _option("init_except", "A*,B")] = None,
    log_info: Annotated[Texts, _option("log_info", "KEY")] = None,
    observers: Annotated[Texts, _option("observers", "NAME", "--observer")] = None,
    callbacks: Annotated[Texts, _option("callbacks", "NAME", "--callback")] = None,
    render: Annotated[bool, _option("render", "")] = False,
    no_tensorboard: Annotated[bool, typer.Option("--no-tensorboard", help="Write no TensorBoard events.")] = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Train an algorithm on an environment or a dataset."""
    values = {key: value for key, value in locals().items() if key in RunSettings.model_fields and value is not None}
    with command(as_json, debug) as output:
        for key, flag in (("config", "--set"), ("env_args", "--env-arg"), ("eval_env_args", "--eval-env-arg")):
            values[key] = parse_assignments(values.get(key, ()), flag)
        settings = RunSettings.parse({**values, "accel": not no_accel, "tensorboard": not no_tensorboard})
        from zoo_core.training.launch import start_run

        _watch(lambda monitor: start_run(settings, out, monitor), output)


def resume(
    run_dir: Annotated[
        str, typer.Argument(metavar="DIR|URL", help="The run's folder, or the URL that it was uploaded to.")
    ],
    steps: Annotated[Text, typer.Option(metavar="N", help="A new total of steps, which extends the run.")] = None,
    config: Annotated[Texts, typer.Option("--set", metavar="KEY=VALUE", help=_SET_HELP)] = None,
    callbacks: Annotated[
        Texts,
        typer.Option("--callback", metavar="NAME", help="Replace the run's callbacks with these. `none` removes them."),
    ] = None,
    objective: Annotated[Text, _option("objective", "[min:]TAG")] = None,
    env: Annotated[
        Text, typer.Option("--env", metavar="ENV", help="Where the environment's code is now, if it has moved.")
    ] = None,
    dataset: Annotated[Text, typer.Option(metavar="DIR|ID", help="Where the dataset is now, if it has moved.")] = None,
    workers: Annotated[Text, _option("workers", "W")] = None,
    executor: Annotated[Text, _option("executor", "NAME")] = None,
    address: Annotated[Text, _option("address", "A")] = None,
    threads: Annotated[Text, _option("threads", "N")] = None,
    device: Annotated[Text, _option("device", "D")] = None,
    max_time: Annotated[Text, _option("max_time", "T")] = None,
    upload: Annotated[Text, _option("upload", "URL")] = None,
    out: Annotated[Text, typer.Option(metavar="DIR", help="The folder that a run at a URL is downloaded to.")] = None,
    render: Annotated[bool | None, _option("render", "", "--render/--no-render")] = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Carry on a run from its latest checkpoint."""
    changes = {key: value for key, value in locals().items() if key in RunSettings.model_fields and value is not None}
    with command(as_json, debug) as output:
        changes |= {"config": parse_assignments(config, "--set")} if config else {}
        from zoo_core.training.launch import resume_run

        _watch(lambda monitor: resume_run(run_dir, changes | {"out": out}, trust_code, monitor), output)


def _watch(run: Callable[[Monitor], RunResult], output: Output) -> None:
    from zoo_core.cli.progress import TerminalMonitor

    try:
        with TerminalMonitor() as monitor:
            result = run(monitor)
    except Interrupted as stop:
        result, output.status = stop.result, stop.exit_status
    output.data, output.text = dataclasses.asdict(result), _summary(result)


def _summary(result: RunResult) -> str:
    folder = typed_path(result.run_dir)
    needs_env = result.step_unit == "update" and result.eval_return is None
    steps = f"{result.env_steps:,} steps and " if result.step_unit == "step" else ""
    lines = [
        f"{_ENDINGS[result.ended_by or 'steps']}: {steps}{result.updates:,} updates in "
        f"{result.train_seconds:,.1f} s of training."
    ]
    if result.stop_reason:
        lines.append(f"Reason: {result.stop_reason}")
    if result.eval_return is not None:
        lines.append(f"Evaluation return: {result.eval_return:,.2f} (best {result.best_return:,.2f}).")
    if result.eval_objective is not None and result.eval_objective != result.eval_return:
        name = "Objective on held-out episodes" if needs_env else "Objective"
        lines.append(f"{name}: {result.eval_objective:,.4g} (best {result.best_objective:,.4g}).")
    lines.append(f"The run is in {folder}. Next:")
    if result.ended_by in ("time", "signal"):
        lines.append(f"  zoo resume {folder}")
    lines.append(f"  zoo eval {folder}" + " --env ENV" * needs_env)
    if any(result.run_dir.glob("events.out.tfevents.*")):
        lines.append(f"  tensorboard --logdir {folder}")
    return "\n".join(lines)
