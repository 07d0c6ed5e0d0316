"""Run ONNX models and NEON kernels on an ARM board, with NumPy arrays."""

import typing as _typing
from importlib import import_module as _import_module

if _typing.TYPE_CHECKING:
    from ._api import *  # noqa: F403


# Nothing loads before its first use. So the command catches Ctrl-C from its start, and a
# container's health check does not pay for NumPy.
def __getattr__(name: str) -> _typing.Any:
    if name == "aio":
        return _import_module(".aio", __name__)
    if name in ("__all__", "__version__") or not name.startswith("_"):
        api = _import_module("._api", __name__)
        for each in (*api.__all__, "__all__"):
            globals().setdefault(each, getattr(api, each))
    if name not in globals():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__getattr__("__all__"), *globals()})
