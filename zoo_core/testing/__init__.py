"""The checks of `zoo check`, as cases for a plugin's own tests."""

from zoo_core.testing.case import Case, CheckFailed
from zoo_core.testing.suites import cases, env_cases

__all__ = ["Case", "CheckFailed", "cases", "env_cases"]
