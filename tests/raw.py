"""What a stock generated stub would do."""

import queue

import numpy as np

from neonrpc._wire.methods import SERVICE, messages


def tensor(array):
    array = np.asarray(array, "<f4")
    return messages.Tensor(dtype="DATA_TYPE_FLOAT32", shape=array.shape, data=array.tobytes())


def wire(message):
    return message if isinstance(message, bytes) else message.SerializeToString()


def unary(channel, rpc, request, **options):
    return messages.Result.FromString(
        channel.unary_unary(f"/{SERVICE}/{rpc}")(wire(request), timeout=30, **options)
    )


def streamed(channel, rpc, requests, **options):
    replies = channel.stream_stream(f"/{SERVICE}/{rpc}")(map(wire, requests), timeout=30, **options)
    return [messages.Reply.FromString(reply) for reply in replies]


def neg_header(count):
    """Announces a tensor whose bytes are to follow."""
    return messages.TransferRequest(
        elementwise={"function": "FUNCTION_NEG", "operands": [{"shape": [count]}]}
    )


class Upload:
    """A transfer that has sent its header, and so holds twice `size` bytes until it goes on."""

    def __init__(self, channel, size):
        self._outbox = queue.SimpleQueue()
        self._outbox.put(wire(neg_header(size // 4)))
        self.call = channel.stream_stream(f"/{SERVICE}/Transfer")(iter(self._outbox.get, None))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.call.cancel()
        self._outbox.put(None)
