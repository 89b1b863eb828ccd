import numpy as np
import pytest

from topcap_engine.common.arrays import select_top_k


@pytest.mark.parametrize("count", [0, 1, 9, 400, 2000])
@pytest.mark.parametrize("nan_ratio", [0, 0.5, 0.999])
def test_top_k_equals_stable_sort(count, nan_ratio):
    rng = np.random.default_rng(0)
    scores = rng.integers(50, size=1000).astype(float)
    scores[rng.random(1000) < nan_ratio] = np.nan
    expected = np.argsort(-scores, kind="stable")[:count]
    assert select_top_k(scores, count).tolist() == expected.tolist()
