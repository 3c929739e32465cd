import numpy as np
import pytest

from stepscope.comparison.compare import verdict_of
from stepscope.comparison.paired import paired_interval, settles


def race(random, change, bias):
    pairs = []
    while len(pairs) < 3 or not (settles(paired_interval(pairs), 0.05) or len(pairs) == 40):
        machine = random.lognormal(0, 0.2, 12)
        own = random.lognormal(0, bias, (2, 1)) * random.lognormal(0, 0.03, (2, 12))
        pairs.append((machine * own[0], machine * own[1] * (1 + change)))
    return paired_interval(pairs)


@pytest.mark.parametrize("bias", [0.005, 0.035])
@pytest.mark.parametrize(("change", "verdict"), [(0, "same"), (0.1, "slower"), (-0.4, "faster")])
def test_stopping_once_it_is_clear_keeps_the_interval_honest(change, verdict, bias):
    random = np.random.default_rng(0)
    intervals = [race(random, change, bias) for _ in range(200)]
    assert np.mean([each.low < change < each.high for each in intervals]) >= 0.9
    assert np.mean([verdict_of(each, 0.05) == verdict for each in intervals]) >= 0.97
