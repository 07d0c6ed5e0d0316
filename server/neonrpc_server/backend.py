"""Loads the extension module that suits this processor, or the one NEONRPC_BACKEND names."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias

from neonrpc import InvalidArgument

Context: TypeAlias = Any  # native.Context: a call's threads, deadline and cancellation


def _load(name: str) -> Any:
    return import_module(f"{__package__}._{name}")


def available() -> list[str]:
    """The back ends that run here, the fastest first."""
    built = [name for name in ("neon", "avx2", "portable") if find_spec(f"{__package__}._{name}")]
    if "avx2" in built and not _load("portable").cpu_has_avx2():
        built.remove("avx2")
    return built


def _choose() -> Any:
    names = available()
    name = os.environ.get("NEONRPC_BACKEND", "").strip().lower() or names[0]
    if name not in names:
        raise InvalidArgument(f"NEONRPC_BACKEND is {name!r}; this machine has {', '.join(names)}")
    return _load(name)


native: Any = _choose()
