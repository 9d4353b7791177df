import tracemalloc

import pytest

from rootpval import Analysis, InputError


def test_a_peak_too_narrow_to_search_for_is_refused_in_little_memory():
    samples = {
        "b": {"expected": 1000, "shape": "exponential", "slope": 0.02},
        "s": {"expected": "s", "shape": "gaussian", "mean": "m", "sigma": 0.002},
    }
    analysis = Analysis(
        parameters={"s": {"value": 0, "range": [0, 1000]}, "m": {"value": 130, "range": [101, 159]}},
        channels={"c": {"range": [100, 160], "samples": samples}},
        test={"null": {"s": 0}, "observed": 16},
    )
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="more than 5,000 starting points"):
            analysis.run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400e6
