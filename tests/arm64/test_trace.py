"""The plugin behind `make bench-arm64`, on work whose instructions and traffic are known."""

import pytest

from arm64_trace import read_trace, run_guest

MIB = 1 << 20
GUEST = """
import os
from neonrpc_server.machine import processor

print("caches", *processor()[:2])
os.getsid(0)
for size in (1 << 18, 1 << 23):
    source, copy = memoryview(bytearray(b"x" * size)), memoryview(bytearray(size))
    copy[:] = source
    print("copy", flush=True)
    os.getppid()
    os.getpgid(0)
    copy[:] = source
    os.getppid()
"""


@pytest.mark.parametrize(("cpu", "caches"), [("cortex-a72", (32, 256)), ("cortex-a76", (64, 512))])
def test_a_copy_is_counted_sampled_and_passes_the_cache_only_when_large(cpu, caches, tmp_path):
    (script := tmp_path / "guest.py").write_text(GUEST)
    printed = run_guest(str(script), [], cpu, windows=20, cache_bytes=MIB)
    first, *copies = printed.split("copy\n")
    assert first == f"caches {caches[0] << 10} {caches[1] << 10}\n"
    small, large = map(read_trace, copies)
    assert small.moved_bytes < 0.1 * MIB
    # Both arrays are read in, and one is written back.
    assert large.moved_bytes == pytest.approx(3 * 8 * MIB, rel=0.02)
    assert 25 < large.instructions / small.instructions <= 32
    assert [len(window) for window in large.windows] == [800] * 20
    # Every window lies in memcpy's loop.
    assert len({address for window in large.addresses for address in window}) < 20
