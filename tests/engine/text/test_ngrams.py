import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from topcap_engine.text.ngrams import _argsort_stable


@given(st.lists(st.integers(0, 20) | st.integers(2**64 - 20, 2**64 - 1) | st.integers(0, 2**63)))
def test_argsort_is_stable_for_keys_that_differ_only_in_their_low_bits(values):
    keys = np.array(values, dtype=np.uint64)
    assert _argsort_stable(keys).tolist() == np.argsort(keys, kind="stable").tolist()
