"""The installed algorithms side by side, from what each declares."""

from zoo_core.experience import ReplayConfig
from zoo_core.registry.discovery import installed
from zoo_core.settings.algorithms import Algorithm

_REPEATS = {"always": "yes", "one-worker": "with one worker", "never": "no"}


def compare_algorithms() -> list[dict[str, str]]:
    rows = []
    for name in sorted(map(installed().shortest_name, installed().entries("algorithm"))):
        algorithm = Algorithm.find(name)
        supports = algorithm.spec.supports
        bounded = {} if supports.unbounded_actions else {"continuous": "bounded continuous"}
        flags = {
            "Images": supports.images,
            "Masks": supports.masks,
            "Memory": supports.recurrence,
            "Replay and HER": issubclass(algorithm.config_class, ReplayConfig),
            "Offline": supports.offline,
            "Workers": supports.workers,
        }
        rows.append(
            {"Algorithm": name, "Actions": ", ".join(bounded.get(kind, kind) for kind in supports.actions)}
            | {title: "yes" if flag else "no" for title, flag in flags.items()}
            | {"Repeats exactly": _REPEATS[supports.reproducible]}
        )
    return rows
