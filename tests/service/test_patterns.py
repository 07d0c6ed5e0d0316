"""A message that is read by its pattern gives what parsing it would."""

import gc
import weakref

import numpy as np
import pytest

import neonrpc
from neonrpc._contract.contents import with_tensors
from neonrpc._contract.requests import Softmax
from neonrpc._contract.results import Result, ServerTiming
from neonrpc._wire import chunks
from neonrpc._wire.methods import messages
from neonrpc._wire.patterns import Patterns
from neonrpc._wire.reader import Reader
from neonrpc._wire.schema import REPLY, STREAM, TRANSFER
from neonrpc._wire.writer import Writer
from samples import valid_requests


def contents(read):
    try:
        value = read()
    except neonrpc.Error as error:
        return str(error)
    if isinstance(value, memoryview):
        return bytes(value)
    return repr(with_tensors(value, lambda array: (array.dtype, array.shape, array.tobytes())))


def test_whichever_byte_changes(random):
    samples = [
        (message, Writer().write(message, request))
        for request in valid_requests(random).values()
        for message in (TRANSFER, STREAM)
        if type(request) in message.members
    ]
    result = Result((random(2, 3), random(0), random.bytes(5)), ServerTiming(0, 1e-6, 2e-6))
    samples.append((REPLY, Writer().write_result(REPLY, result)))
    assert messages.Reply.FromString(samples[-1][1]).result.timing.server == 2e-6
    recognised = 0
    for message, data in samples:
        patterns = Patterns(strict=True)
        readers = [patterns.read(message, data)[1] for _ in range(3)]
        recognised += readers[1] is readers[2]
        for place in random.generator.permutation(len(data))[:150]:
            changed = bytearray(data)
            changed[place] ^= 1 << random.between(0, 7)
            arguments = message, bytes(changed)
            assert contents(lambda a=arguments, p=patterns: p.read(*a)[0]) == contents(
                lambda a=arguments: Reader(True).read(*a)
            )
    assert recognised >= 10


def test_a_repeated_step_follows_resets_and_other_shapes(remote, random):
    layer, frames = random.gru(3, 4), random(6, 3)
    with remote.load(layer).stream() as there, neonrpc.local().load(layer).stream() as here:
        for state in (random(1, 4), None):
            for frame in frames:
                np.testing.assert_array_equal(there.step(frame), here.step(frame))
            there.reset(random(1, 2, 4))
            with pytest.raises(neonrpc.InvalidArgument):
                there.step(frames[0])
            there.reset(state)
            here.reset(state)


def test_a_received_tensor_is_freed_without_the_collector(random):
    writer, reader = Writer(0), Reader(True)
    header = reader.read(TRANSFER, writer.write(TRANSFER, Softmax(random(100))))
    gc.disable()
    try:
        request = chunks.complete(header, reader.deferred, chunks.split(writer.deferred), TRANSFER)
        tensor = weakref.ref(request.x)
        del request
        assert tensor() is None
    finally:
        gc.enable()
