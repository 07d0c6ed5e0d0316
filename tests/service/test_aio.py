import asyncio

import numpy as np
import pytest

import neonrpc
from arrays import assert_same_bits
from relay import Relay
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


def test_a_closed_model_says_so(server):
    async def main():
        async with neonrpc.aio.connect(server.address) as device:
            model = await device.load(neonrpc.Softmax())
            await model.close()
            for use in (model([1]), model.bench([1]), model.stream()):
                with pytest.raises(neonrpc.InvalidArgument, match="the model is closed"):
                    await use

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


def test_connect_is_awaited_entered_or_made_a_task(server):
    async def main():
        async with neonrpc.aio.connect(server.address) as device:
            assert await device.neg(1) == -1
        with pytest.raises(neonrpc.Unavailable, match="closed"):
            await device.neg(1)
        await (await asyncio.create_task(neonrpc.aio.connect(server.address))).close()

    asyncio.run(main())


def test_a_crowd_of_calls_holds_up_no_step_and_no_deadline(server, random):
    async def main(relay):
        async with neonrpc.aio.connect(relay.address, timeout=None) as device:
            hasty = device.with_options(timeout=1)
            stream = await (await hasty.load(random.gru(3, 4))).stream()
            relay.flowing.clear()
            crowd = asyncio.gather(*(device.neg(i) for i in range(150)))
            await asyncio.sleep(0.1)
            for call in (stream.step(random(3)), hasty.neg(1)):
                with pytest.raises(neonrpc.DeadlineExceeded):
                    await asyncio.wait_for(call, 20)
            relay.flowing.set()
            assert await crowd == [-i for i in range(150)]

    with Relay(server.port) as relay:
        asyncio.run(main(relay))
