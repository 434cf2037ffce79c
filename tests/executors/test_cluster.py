"""Training on a real cluster of two Ray nodes on loopback."""

import contextlib
import os
import secrets
import sys
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file

import zoo_core
from executors.toy_workers import Toy, eventually
from zoo_core.api import Observer
from zoo_core.executors.pipeline import Pipeline
from zoo_core.executors.process import ProcessExecutor
from zoo_core.executors.ray import RayExecutor
from zoo_core.executors.ray_session import closed_variables, cluster_folder, on_loopback

pytestmark = pytest.mark.slow


class Nodes:
    """Lives in a worker process, so that the cluster ends with the tests, however they end."""

    def __init__(self, folder, token):
        os.environ.update(closed_variables(folder, token))
        from ray.cluster_utils import Cluster

        self.cluster = Cluster()
        self.cluster.add_node(num_cpus=1, include_dashboard=False)

    def complete(self):
        if not self.cluster.worker_nodes:
            self.cluster.add_node(num_cpus=1)
        return self.cluster.address

    def lose_one(self):
        for node in list(self.cluster.worker_nodes):
            self.cluster.remove_node(node, allow_graceful=False)


@pytest.fixture(scope="module")
def nodes():
    ray, token = pytest.importorskip("ray"), secrets.token_hex(32)
    with cluster_folder() as folder, contextlib.closing(ProcessExecutor()) as keeper, on_loopback(ray, token):
        yield keeper.start([partial(Nodes, folder, token)])


@pytest.fixture
def address(nodes):
    return nodes.map("complete")[0]


def node_id():
    import ray

    return ray.get_runtime_context().get_node_id()


def train(algorithm, out, steps, config, **settings):
    settings = {"eval_every": steps, "tensorboard": False, "seed": 100} | settings
    result = zoo_core.train(algorithm, "CartPole-v1", out=out, steps=steps, config=config, **settings)
    return result, load_file(out / "policy.safetensors")


def test_workers_spread_over_the_nodes_and_read_a_published_array(address):
    with contextlib.closing(RayExecutor(address=address)) as executor:
        assert eventually(lambda: executor.cores() == 2)
        table = executor.publish(np.arange(1_000_000))
        workers = executor.start([Toy, Toy])
        assert len(set(workers.map("run", [(node_id,)] * 2))) == 2
        assert [seen[-1] for seen, _ in workers.map("read", [(table,)] * 2)] == [999_999] * 2


def test_ppo_gives_the_weights_of_one_process_and_resumes(address, tmp_path):
    config = {"num_envs": 5}
    result, _ = train("ppo", tmp_path / "ray", 10_000, config, address=address)
    train("ppo", tmp_path / "alone", 10_000, config, workers=1)
    assert result.eval_return > 60  # random play scores about 22
    for run in ("ray", "alone"):
        zoo_core.resume(tmp_path / run, steps=11_000)
    np.testing.assert_equal(*(load_file(tmp_path / run / "policy.safetensors") for run in ("ray", "alone")))


def test_a3c_learns(address, tmp_path):
    result, _ = train("a3c", tmp_path, 40_000, {}, address=address, workers=2, eval_every=5000)
    assert result.best_return > 60


class Saboteur(Observer):
    def __init__(self, nodes):
        self.nodes = nodes

    def checkpoint(self, step):
        self.nodes.map("lose_one")


def test_es_gives_the_same_weights_everywhere_even_if_a_node_is_lost(nodes, address, tmp_path, caplog):
    result, inline = train("es", tmp_path / "inline", 60_000, {}, workers=1)
    assert result.eval_return > 60
    np.testing.assert_equal(train("es", tmp_path / "processes", 60_000, {}, workers=2)[1], inline)
    on_ray = {"address": address, "workers": 2, "checkpoint_every": 20_000, "observers": [Saboteur(nodes)]}
    np.testing.assert_equal(train("es", tmp_path / "ray", 60_000, {}, **on_ray)[1], inline)
    assert "Replacing it" in caplog.text


def test_impala_gives_the_weights_of_one_process_even_if_a_node_is_lost(nodes, address, tmp_path, caplog):
    config = {"deterministic": True, "num_envs": 4}
    _, alone = train("impala", tmp_path / "alone", 4000, config, workers=1)
    on_ray = {"address": address, "workers": 2, "checkpoint_every": 2000, "observers": [Saboteur(nodes)]}
    np.testing.assert_equal(train("impala", tmp_path / "ray", 4000, config, **on_ray)[1], alone)
    assert "Replacing it" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_broadcast_is_read_from_the_nodes_own_store_and_is_not_in_the_calls(address):
    def read(handle):
        array = handle.get()
        with open("/proc/self/maps") as maps:
            spans = [(*(int(end, 16) for end in line.split()[0].split("-")), line) for line in maps]
        return (
            node_id(),
            array[-1],
            "plasma" in next(line for low, high, line in spans if low <= array.ctypes.data < high),
        )

    with contextlib.closing(RayExecutor(address=address)) as executor:
        assert eventually(lambda: executor.cores() == 2)
        with contextlib.closing(Pipeline(executor, [Toy, Toy], 0)) as pipeline:
            sent, answers = pipeline.broadcast(np.arange(100, dtype=np.uint8)), []
            for index in range(2):
                pipeline.send(index, "run", partial(read, sent.handle), attached=sent)
            while len(answers) < 2:
                answers += [answer for _, answer in pipeline.poll(1)]
    assert len({node for node, *_ in answers}) == 2
    assert [answer[1:] for answer in answers] == [(99, True)] * 2
