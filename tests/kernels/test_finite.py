import numpy as np
import pytest

from neonrpc_server import backend


@pytest.mark.parametrize("spoiler", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("isa", backend.available())
def test_one_bad_value_is_found_anywhere(isa, spoiler):
    all_finite, limits = backend._load(isa).all_finite, np.finfo(np.float32)
    for size in range(70):
        values = np.resize(np.float32([limits.max, limits.min, 1e-45, -0.0]), size)
        assert all_finite((values, np.full(size, 255, np.uint8)))
        for place in range(size):
            spoiled = values.copy()
            spoiled[place] = spoiler
            assert not all_finite((values, spoiled))
