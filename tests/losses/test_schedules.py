import pytest

from zoo_core.losses import linear_schedule, scheduled


@pytest.mark.parametrize(("progress", "value"), [(0, 5), (0.125, 4), (0.5, 1), (0.75, 1), (1.5, 1)])
def test_a_linear_schedule_holds_its_end(progress, value):
    assert linear_schedule(5, 1, progress, fraction=0.5) == value
    assert linear_schedule(-5, -1, 2 * progress) == -value


def test_only_a_linear_setting_falls():
    assert (scheduled(8, "linear", 0.25), scheduled(8, "constant", 0.25)) == (6, 8)
