"""The `zoo` command. Each command imports its heavy modules only when it runs."""

__all__ = ["main"]


def main() -> None:
    try:
        from zoo_core.cli.app import app

        app(prog_name="zoo")
    except KeyboardInterrupt:  # before a command has begun
        raise SystemExit(130) from None
