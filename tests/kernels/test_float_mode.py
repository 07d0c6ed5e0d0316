import ctypes
import platform
import struct
from contextlib import contextmanager

import numpy as np

import neonrpc
from arrays import assert_same_bits


@contextmanager
def flushing_to_zero():
    """As a library built with -ffast-math leaves a thread."""
    is_arm = platform.machine() in ("aarch64", "arm64")
    offset, bits = (0 if platform.system() == "Linux" else 8, 1 << 24) if is_arm else (28, 0x8040)
    libm = ctypes.CDLL("libm.so.6" if platform.system() == "Linux" else None)
    saved = ctypes.create_string_buffer(64)
    libm.fegetenv(saved)
    changed = ctypes.create_string_buffer(saved.raw, 64)
    struct.pack_into("<I", changed, offset, struct.unpack_from("<I", saved, offset)[0] | bits)
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(saved)


def test_subnormals_survive_whichever_thread_computes():
    x = np.arange(1, 1 << 22, dtype=np.uint32).view(np.float32)
    expected = x + x
    with flushing_to_zero():
        assert not (x + x).view(np.uint32).any()
        # More threads than any other test's, so that some are started in this mode.
        during = neonrpc.local(threads=6).add(x, x)
        assert not (x + x).view(np.uint32).any()
    assert_same_bits(during, expected)
    assert_same_bits(neonrpc.local(threads=6).add(x, x), expected)
