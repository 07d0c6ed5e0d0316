"""The image's entry point: the `neonrpc` command with a container's defaults, or `health`."""

import os
import runpy
import sys

from neonrpc._contract.errors import Error
from neonrpc._wire.address import DEFAULT_LISTEN, read_listen

from . import health

# The image has no such folders, so each exists only when somebody mounts it.
_CERTS, _MODELS = "/certs", "/models"


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _set_default(name: str, value: str) -> None:
    os.environ[name] = _setting(name) or value


def _complaint() -> str | None:
    """About the server that this environment's variables describe."""
    try:
        listen = read_listen("NEONRPC_LISTEN", _setting("NEONRPC_LISTEN") or DEFAULT_LISTEN)
        is_serving = health.is_serving(listen, _setting("NEONRPC_TLS_DIR"))
    except (Error, OSError) as error:
        return f"not healthy: {error}"
    return None if is_serving else "not healthy: the server is loading its models, or stopping"


def main(arguments: list[str]) -> int | str | None:
    if os.path.exists(_CERTS):
        _set_default("NEONRPC_TLS_DIR", _CERTS)
        _set_default("NEONRPC_LISTEN", "0.0.0.0:50051")
    if os.path.exists(_MODELS):
        _set_default("NEONRPC_MODELS", _MODELS)
    if arguments == ["health"]:
        return _complaint()
    has_command = arguments and not arguments[0].startswith("-")
    sys.argv[1:] = arguments if has_command else ["serve", *arguments]
    runpy.run_module("neonrpc", run_name="__main__")  # the command, which exits by itself
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
