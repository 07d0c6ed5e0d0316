"""This client against the releases' servers."""

from pathlib import Path

import pytest

import neonrpc
import surface
from releases import RELEASES, released, run_released
from servers import Server


@pytest.mark.parametrize("release", RELEASES)
def test_kernels_run_and_a_model_is_told_that_the_server_is_too_old(release):
    with Server(env=released("server", release)) as server, server.connect() as device:
        assert device.softmax([0, 0]).tolist() == [0.5, 0.5]
        with pytest.raises(neonrpc.Error, match=r"too old .* upgrade it"):
            device.load(neonrpc.Softmax())


def test_the_kept_surface_is_the_last_releases():
    kept = Path(surface.__file__).parent / "service/released_surface.txt"
    assert run_released("server", surface.__file__, release=RELEASES[-1]) == kept.read_text()
