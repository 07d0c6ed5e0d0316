import asyncio

import numpy as np
import pytest

import neonrpc
from arrays import assert_same_bits
from servers import Server, wait_for
from slow import slow_layer


def test_it_has_every_method():
    for name in ("Device", "Model", "Stream"):
        blocking, awaited = (
            {member for member in dir(getattr(module, name)) if member[0] != "_"}
            for module in (neonrpc, neonrpc.aio)
        )
        assert blocking == awaited


def test_calls_models_and_streams(server, remote, random):
    layer, x, large = random.lstm(3, 4), random(6, 3), random(700_000)
    expected, (_, cell) = remote.load(layer)(x)

    async def main():
        async with await neonrpc.aio.connect(server.address) as device:
            assert await device.info() == remote.info()
            assert await asyncio.gather(*(device.neg(i) for i in range(40))) == [
                -i for i in range(40)
            ]
            assert device.last_timing is None  # those calls belonged to other tasks
            assert_same_bits(await device.neg(large), -large)
            assert device.last_timing.round_trip > 0
            with pytest.raises(neonrpc.InvalidArgument):
                await device.softmax(x, axis=5)
            model = await device.load(layer)
            assert_same_bits((await model(x))[0], expected)
            async with model.stream() as stream:
                assert_same_bits(np.array(await asyncio.gather(*map(stream.step, x))), expected)
                assert_same_bits((await stream.state)[1], cell)
                await stream.reset()
                assert_same_bits(await stream.feed(x), expected)

    asyncio.run(main())


def test_cancelling_a_task_stops_the_work(random):
    layer, x = slow_layer(random)

    async def cancel_once_running(server, call):
        task = asyncio.ensure_future(call)
        await asyncio.to_thread(
            wait_for,
            lambda: (
                server.metric("memory_used_bytes")
                > server.metric("models_resident_bytes") + x.nbytes
            ),
        )
        task.cancel()
        await asyncio.to_thread(wait_for, server.is_idle)

    async def main(server):
        async with await neonrpc.aio.connect(server.address, timeout=None) as device:
            model = await device.load(layer)
            await cancel_once_running(server, model(x))
            stream = await model.stream()
            await cancel_once_running(server, stream.feed(x))
            with pytest.raises(neonrpc.StateLost):
                await stream.step(x[0])

    with Server("--threads", 1) as server:
        asyncio.run(main(server))
        assert server.metric("requests_total", code="CANCELLED") == 2
