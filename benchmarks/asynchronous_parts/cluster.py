"""A Ray cluster of several nodes on this machine's loopback."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from zoo_core.api import Workers
from zoo_core.executors.process import ProcessExecutor
from zoo_core.executors.ray_session import closed_variables, cluster_folder, on_loopback

NODES = 3


class _Nodes:
    """Lives in a worker process, so that the cluster ends with the benchmark, however that ends."""

    def __init__(self, folder: Path, token: str, cpus: int) -> None:
        # A worker that Ray starts ahead lacks a run's environment variables, and would never be used.
        os.environ.update(closed_variables(folder, token), RAY_enable_worker_prestart="0")
        from ray.cluster_utils import Cluster

        self._cluster = Cluster()
        for index in range(NODES):
            own = len(range(index, cpus, NODES))
            self._last = self._cluster.add_node(num_cpus=own, object_store_memory=300e6, include_dashboard=False)

    def address(self) -> str:
        return self._cluster.address

    def kill_one(self) -> None:
        self._cluster.remove_node(self._last, allow_graceful=False)


@contextlib.contextmanager
def local_cluster(cpus: int) -> Iterator[Workers]:
    """One worker, which has the methods of `_Nodes`."""
    import ray

    token = secrets.token_hex(32)
    with cluster_folder() as folder, contextlib.closing(ProcessExecutor()) as keeper, on_loopback(ray, token):
        yield keeper.start([partial(_Nodes, folder, token, cpus)])
