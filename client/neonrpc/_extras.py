"""Optional dependencies, imported when they are first needed."""

from importlib import import_module
from typing import Any, Literal

from ._contract.errors import Error


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        how = f"'.[{extra}]' (or './client[{extra}]' for the thin client)"
        if extra == "certs":  # the server's package always has it
            how = "'./client[certs]'"
        raise Error(
            f"{purpose} needs the '{extra}' extra: in a clone of neonrpc, run pip install {how}"
        ) from error


def import_server(module: Literal["local", "serve"], purpose: str) -> Any:
    """The one place where the client reaches the server's package."""
    try:
        return import_module(f"neonrpc_server.{module}")
    except ModuleNotFoundError as error:
        if error.name != "neonrpc_server":
            raise
        raise Error(
            f"{purpose} needs the kernels, and only the thin client is installed: "
            "uninstall neonrpc-client, then run pip install . in a clone of neonrpc"
        ) from None
