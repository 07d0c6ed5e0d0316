"""Tunes glibc's malloc for a server: page faults cost more than the kernels on large tensors."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory(budget: int) -> None:
    if _glibc:
        # With an arena for each thread, what one handler frees is of no use to the next.
        _glibc.mallopt(_M_ARENA_MAX, 1)
        # Larger blocks are mapped, since holes of their size would add up beyond the budget.
        _glibc.mallopt(_M_MMAP_THRESHOLD, max(min(budget // 16, 32 << 20), 2 << 20))
        _glibc.mallopt(_M_TRIM_THRESHOLD, min(budget // 4, 128 << 20))


def return_freed_memory() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
