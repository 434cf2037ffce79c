"""The limits that a container, Slurm or systemd sets on this process, however much the machine has."""

import contextlib
import functools
import math
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")
_MEMORY_FILES = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))
"""For cgroups v2 and v1: the limit, the usage, and how the keys of `memory.stat` begin."""
_NO_LIMIT = 2**62


def free_memory() -> float:
    """The least that any enclosing group has left. Cached files do not count as used, since they give way."""
    free = math.inf
    for group in _groups(PROCESS, "memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):  # the other version, or no limit
                if (limit := int((group / limit_file).read_text())) < _NO_LIMIT:
                    free = min(free, limit)
                    counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                    cached = sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                    free = min(free, max(0, limit - int((group / usage_file).read_text()) + cached))
    return free


def cores() -> float:
    """The least quota of any enclosing group."""
    quotas = [math.inf]
    for group in _groups(PROCESS, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                quotas += [quota / period] if quota > 0 else []
    return min(quotas)


@functools.cache
def _groups(process: Path, controller: str) -> list[Path]:
    """The folders of this process's group and of those above it, as far as they are mounted."""
    try:
        memberships = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (process / "mountinfo").read_text(errors="replace").splitlines()]
    except OSError:
        return []
    own = {name: PurePosixPath(path) for _, names, path in memberships for name in names.split(",")}
    groups: list[Path] = []
    for _, _, _, root, place, *_, kind, _, options in mounts:
        path = own.get("") if kind == "cgroup2" else None
        path = own.get(controller) if kind == "cgroup" and controller in options.split(",") else path
        if path is not None:
            inner = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
            groups += [Path(place, part) for part in (inner, *inner.parents)]
    return groups
