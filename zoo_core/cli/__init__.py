"""The `zoo` command. Each command imports its heavy modules only when it runs."""

from zoo_core.cli.app import main

__all__ = ["main"]
