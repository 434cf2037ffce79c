import math

import pytest

from zoo_core import cgroups
from zoo_core.api.errors import available_memory
from zoo_core.training.planning.worker_count import usable_cores

V2 = "30 25 0:26 / {root} rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = """31 25 0:27 {inside} {root}/memory rw - cgroup cgroup rw,memory
32 25 0:28 {inside} {root}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"""
SYSTEMS = {
    "nested v2, as with Slurm": (
        "0::/slurm/job/step",
        V2,
        {
            "slurm/memory.max": 9000,
            "slurm/memory.current": 3000,
            "slurm/memory.stat": "anon 3000",
            "slurm/cpu.max": "800000 100000",
            "slurm/job/memory.max": 5000,
            "slurm/job/memory.current": 3000,
            "slurm/job/memory.stat": "anon 2000\nactive_file 400\ninactive_file 600",
            "slurm/job/cpu.max": "50000 100000",
            "slurm/job/step/memory.max": "max",
            "slurm/job/step/cpu.max": "max 100000",
            "slurm/other/memory.max": 1,
        },
    ),
    "v2 in a container": (
        "0::/",
        V2,
        {"memory.max": 4000, "memory.current": 1000, "memory.stat": "anon 1000", "cpu.max": "50000 100000"},
    ),
    "nested v1": (
        "4:memory:/job/step\n3:cpu,cpuacct:/job\n0::/",
        V1.replace("{inside}", "/"),
        {
            "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
            "memory/job/memory.limit_in_bytes": 5000,
            "memory/job/memory.usage_in_bytes": 3000,
            "memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 1000",
            "cpu,cpuacct/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/job/cpu.cfs_quota_us": 50000,
            "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
        },
    ),
    "v1 in a container, which mounts only its own group": (
        "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
        V1.replace("{inside}", "/docker/a"),
        {
            "memory/memory.limit_in_bytes": 3500,
            "memory/memory.usage_in_bytes": 500,
            "memory/memory.stat": "",
            "cpu,cpuacct/cpu.cfs_quota_us": 50000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_tightest_limit_applies_less_what_is_in_use(system, tmp_path, monkeypatch):
    groups, mounts, files = SYSTEMS[system]
    for name, text in (files | {"cgroup": groups, "mountinfo": mounts.format(root=tmp_path)}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n".lstrip())
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    assert (available_memory(), cgroups.cores(), usable_cores()) == (3000, 0.5, 1)


def test_a_system_without_cgroups_has_no_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    assert cgroups.free_memory() == cgroups.cores() == math.inf
