import gc
import weakref

import pytest

from tiny_runs import TINY, spec_of, tiny_run
from zoo_core.api import InputError
from zoo_core.registry import references


def test_a_run_is_freed_when_it_ends_and_nothing_stays_frozen(tmp_path):
    trainers = []

    class Watched(references.load(spec_of("pg").trainer)):
        def __init__(self, config, context):
            super().__init__(config, context)
            self.cycle = self
            trainers.append(weakref.ref(self))

    gc.disable()
    try:
        for name in "abc":  # the first run of a process is freed only by the second
            settings = {"config": TINY["pg"], "env_args": {}, "steps": 32, "accel": True}
            tiny_run(tmp_path / name, spec_of("pg", trainer=Watched), **settings)
    finally:
        gc.enable()
    assert [trainer() for trainer in trainers[1:]] == [None, None]
    assert gc.get_freeze_count() == 0


@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
def test_a_batch_that_cannot_fit_is_refused(tmp_path, algorithm):
    with pytest.raises(InputError, match=r"GB for its batches, would take .* Lower the batch size"):
        tiny_run(tmp_path / "run", algorithm, config={"batch_size": 10**10})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("algorithm", "setting"), [("qr-dqn", "quantiles"), ("rainbow", "atoms"), ("tqc", "quantiles")]
)
def test_the_pairs_of_a_distributional_loss_count(tmp_path, algorithm, setting):
    with pytest.raises(InputError, match=r"would take .* Lower `batch_size`"):
        tiny_run(tmp_path, algorithm, config={"batch_size": 10**6, setting: 1000})


@pytest.mark.parametrize("algorithm", TINY)
def test_every_built_in_algorithm_declares_its_memory(algorithm):
    assert references.load(spec_of(algorithm).config)().memory_use(1).weights >= 1
