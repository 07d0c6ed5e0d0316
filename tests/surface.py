"""Prints what programs may rely on, a line for each: names, parameters, flags and wire fields."""

import argparse
import dataclasses
import inspect
from unittest import mock

import neonrpc
from neonrpc import _cli, aio
from neonrpc.v1 import neonrpc_pb2

# Users get these from a call, and never make one.
GIVEN = ("Device", "Model", "Stream")


def _parameters(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = place if each.kind <= each.POSITIONAL_OR_KEYWORD else each.kind.name.lower()
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"{name}({where}: {each.name}{default})"


def _names(module):
    for short in module.__all__:
        name, value = f"{module.__name__}.{short}", getattr(module, short)
        yield name
        if inspect.isfunction(value):
            yield from _parameters(name, value)
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-2])
        elif inspect.isclass(value):
            if dataclasses.is_dataclass(value):
                yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
            for member, function in inspect.getmembers(value):
                special = (
                    "__call__",
                    "__enter__",
                    "__aenter__",
                    "__await__",
                    *["__init__"] * (short not in GIVEN),
                )
                if isinstance(function, property):
                    yield f"{name}.{member}"
                elif (member in special or member[0] != "_") and hasattr(function, "__code__"):
                    yield from _parameters(f"{name}.{member}", function)


def _flags():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", lambda parser, _: parser):
        commands = _cli.parse([])._subparsers._group_actions[0].choices
    for name, parser in commands.items():
        yield from (f"neonrpc {name} {flag}" for flag in parser._option_string_actions)


def _wire(scope):
    for enum in scope.enum_types_by_name.values():
        yield from (f"enum {enum.full_name} {each.name} = {each.number}" for each in enum.values)
    messages = getattr(scope, "nested_types_by_name", None) or getattr(
        scope, "message_types_by_name", {}
    )
    for message in messages.values():
        for field in message.fields:
            kind = getattr(field.message_type or field.enum_type, "name", field.type)
            yield f"field {field.full_name} = {field.number}: {kind}{'[]' * field.is_repeated}"
        yield from _wire(message)


def surface():
    methods = neonrpc_pb2.DESCRIPTOR.services_by_name["NeonRpc"].methods
    rpcs = [
        f"rpc {each.name}({each.input_type.name}, {each.client_streaming}) "
        f"{each.output_type.name}, {each.server_streaming}"
        for each in methods
    ]
    return {*_names(neonrpc), *_names(aio), *_flags(), *_wire(neonrpc_pb2.DESCRIPTOR), *rpcs}


def served_surface(server):
    """The metrics, with their labels, and the limits. The server needs a board's sensors."""
    with server.connect() as device:
        device.exp(1)
        limits = {f"limit {name}" for name in device.info().limits}
    own = [sample for sample in server.samples() if sample.name.startswith("neonrpc_")]
    return limits | {
        f"metric {sample.name} {' '.join(sorted(sample.labels))}".strip() for sample in own
    }


if __name__ == "__main__":
    import tempfile
    from pathlib import Path

    from boards import fake_sysfs
    from servers import Server

    with (
        tempfile.TemporaryDirectory() as folder,
        Server("--sysfs", fake_sysfs(Path(folder))) as running,
    ):
        print("\n".join(sorted(surface() | served_surface(running))))
