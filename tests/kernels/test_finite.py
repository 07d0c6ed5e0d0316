import numpy as np
import pytest

from neonrpc_server import backend


@pytest.mark.parametrize("spoiler", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("isa", backend.available())
def test_one_bad_value_is_found_anywhere(isa, dtype, spoiler):
    all_finite, limits = backend._load(isa).all_finite, np.finfo(dtype)
    for size in range(70):
        extremes = [limits.max, limits.min, limits.smallest_subnormal, -0.0]
        values = np.resize(np.array(extremes, dtype), size)
        assert all_finite((values, np.full(size, 255, np.uint8), np.full(size, -1, np.int32)))
        for place in range(size):
            spoiled = values.copy()
            spoiled[place] = spoiler
            assert not all_finite((values, spoiled))
