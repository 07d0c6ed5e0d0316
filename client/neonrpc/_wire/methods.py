"""The service's names and sizes."""

from typing import Any

from ..v1 import neonrpc_pb2

# Untyped on purpose: only their descriptors are used.
messages: Any = neonrpc_pb2

SERVICE = "neonrpc.v1.NeonRpc"
# A header that says that the call's first message is at most SMALL_BYTES.
SMALL_KEY, SMALL_BYTES = "neonrpc-small", 128 << 10
DEFAULT_PORT = 50051
MAX_MESSAGE_BYTES = 16 << 20
# Protobuf copies a tensor several times, so beyond this chunks are faster.
INLINE_BYTES = 1 << 20

# Each call's name in a TransferRequest, with the name of its own RPC and its request's class.
CALLS: dict[str, tuple[str, Any]] = {
    field.name: (
        field.message_type.name.removesuffix("Request"),
        getattr(messages, field.message_type.name),
    )
    for field in messages.TransferRequest.DESCRIPTOR.fields
    if field.message_type
}
