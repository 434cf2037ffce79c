"""What a run was made on, for `run.json`."""

import contextlib
import os
import platform
import re
from importlib import metadata
from pathlib import Path

import psutil

_VERSIONED = ("zoo-core", "torch", "numpy", "gymnasium", "llvmlite")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _VERSIONED:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def hardware(device: str) -> str:
    processor = platform.machine()
    with contextlib.suppress(OSError):
        if model := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = model[1]
    parts = [processor, f"{os.cpu_count()} cores", f"{psutil.virtual_memory().total / 2**30:.0f} GiB"]
    if device.startswith("cuda"):
        import torch

        parts.append(torch.cuda.get_device_name(device))
    return ", ".join([*parts, f"{platform.system()} {platform.machine()}"])
