"""Loads the extension module that suits this processor, or the one NEONRPC_BACKEND names."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from neonrpc._contract.errors import InvalidArgument

from . import machine


def _load(name: str) -> Any:
    return import_module(f"{__package__}._{name}")


def available() -> list[str]:
    """The instruction sets that run here, fastest first. avx512 is a form of the avx2 back end."""
    names = ("neon", "avx512", "avx2", "portable")
    built = [name for name in names if find_spec(f"{__package__}._{name}")]
    # The plainest module is the safe one to ask.
    return [name for name in built if name == "neon" or _load(built[-1]).cpu_runs(name)]


def _choose() -> Any:
    names = available()
    name = os.environ.get("NEONRPC_BACKEND", "").strip().lower() or names[0]
    if name not in names:
        raise InvalidArgument(f"NEONRPC_BACKEND is {name!r}; this machine has {', '.join(names)}")
    return _load(name)


if TYPE_CHECKING:
    from . import _native as native
else:
    native = _choose()
__all__ = ["available", "cpu_features", "native", "processor"]
cpu_features: tuple[str, ...] = {
    "neon": (
        "neon",
        *["dotprod"] * native.has_dot_product(),
        *["fp16"] * native.has_half_arithmetic(),
    ),
    "avx512": ("avx2", "fma", "f16c", "avx512", *["vnni"] * native.has_dot_product()),
    "avx2": ("avx2", "fma", "f16c"),
    "portable": (),
}[native.__spec__.name.rpartition("_")[2]]
processor = machine.processor()
native.set_processor(*processor)
