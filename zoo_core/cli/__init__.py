"""The `zoo` command. Each command imports its heavy modules only when it runs."""

import gc

__all__ = ["main"]


def main() -> None:
    # Imports make a million objects and little garbage, and collecting at the usual pace takes a sixth of start-up.
    gc.set_threshold(20_000, 20, 20)
    try:
        from zoo_core.cli.app import app

        app(prog_name="zoo")
    except KeyboardInterrupt:  # before a command has begun
        raise SystemExit(130) from None
