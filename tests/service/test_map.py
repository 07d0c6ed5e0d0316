"""Several steps in flight."""

import asyncio
import queue
import threading
import time

import numpy as np
import pytest

import neonrpc
from arrays import assert_same_bits
from servers import Server, wait_for


@pytest.fixture(params=["local", "remote"])
def model(request, remote, random):
    return (neonrpc.local() if request.param == "local" else remote).load(random.gru(4, 5))


def counting(frames, taken):
    for frame in frames:
        taken.append(frame)
        yield frame


@pytest.mark.parametrize("window", [1, 3, 8])
def test_results_come_in_order(model, random, window):
    frames, buffer = random(30, 4), np.empty(4, np.float32)
    reused = (np.copyto(buffer, frame) or buffer for frame in frames)
    with model.stream() as stream:
        assert_same_bits(np.stack(list(stream.map(reused, window))), model(frames)[0])
        assert list(stream.map([])) == []


def test_large_frames_without_state(remote, random):
    frames, buffer = random(6, 600_000), np.empty(600_000, np.float32)
    with remote.load(neonrpc.Expression("-x")).stream() as stream:
        got = stream.map(np.copyto(buffer, frame) or buffer for frame in frames)
        assert_same_bits(np.stack(list(got)), -frames)


def test_the_window_is_filled_and_not_passed(server, remote, random):
    before, taken = server.metric("requests_total", kernel="stream") or 0, []
    with remote.load(random.gru(4, 5)).stream() as stream:
        results = stream.map(counting(random(30, 4), taken), window=5)
        next(results)
        wait_for(lambda: server.metric("requests_total", kernel="stream") == before + 6)
        assert len(taken) == 6


def test_a_result_does_not_wait_for_the_next_frame(model, random):
    source, expected = queue.SimpleQueue(), model(np.ones((5, 4)))[0]
    source.put(np.ones(4))
    with model.stream() as stream:
        for index, y in enumerate(stream.map(iter(lambda: source.get(timeout=20).tolist(), None))):
            assert_same_bits(y, expected[index])
            if index == 2:
                break
            source.put(np.ones(4))
        source.put(np.ones(4))
        y = stream.step(np.ones(4))
        assert_same_bits(y, expected[4 if source.empty() else 3])


def sleepy(frames, taken):
    for frame in frames:
        time.sleep(0.4)
        taken.append(frame)
        yield frame


@pytest.mark.parametrize("pause", [0, 0.6])
@pytest.mark.parametrize("use", ["state", "step", "map", "reset"])
def test_a_frame_that_was_being_waited_for_is_stepped(model, random, use, pause):
    frames, last, taken = random(5, 4), random(4), []
    with model.stream() as stream:
        for _ in stream.map(sleepy(frames, taken)):
            break
        time.sleep(pause)
        if use == "step":
            stream.step(last)
        elif use == "map":
            list(stream.map([last]))
        elif use == "reset":
            stream.reset()
            stream.step(last)
        state = stream.state
        time.sleep(0.5)
        stepped = {"state": taken, "reset": [last]}.get(use, [*taken, last])
        for got in (state, stream.state):
            assert_same_bits(got, model(np.stack(stepped))[1])


def test_a_frame_that_never_comes_loses_the_stream(remote, random):
    source = queue.SimpleQueue()
    source.put([1] * 4)
    with remote.load(random.gru(4, 5)).stream() as stream:
        for _ in stream.map(iter(source.get, None)):
            time.sleep(0.2)
            break
        for use in (lambda: stream.state, stream.reset, lambda: stream.step(random(4))):
            with pytest.raises(neonrpc.StateLost, match="waited for a frame"):
                use()
        source.put(None)


@pytest.mark.parametrize("bad", [np.ones(7), "text"])
def test_a_refusal_that_the_caller_never_saw_loses_the_stream(remote, random, bad):
    taken = []
    with remote.load(random.gru(4, 5)).stream() as stream:
        for _ in stream.map(counting([random(4), bad, random(4)], taken)):
            wait_for(lambda: len(taken) > 1)
            break
        with pytest.raises(neonrpc.StateLost, match="a frame that failed"):
            stream.step(random(4))


@pytest.mark.parametrize("is_awaited", [False, True])
def test_asyncio_steps_a_frame_that_was_being_waited_for(server, random, is_awaited):
    layer, frames, taken = random.gru(4, 5), random(5, 4), []

    async def awaited():
        for frame in frames:
            taken.append(frame)
            await asyncio.sleep(0.4)
            yield frame

    async def use():
        async with (
            neonrpc.aio.connect(server.address) as device,
            (await device.load(layer)).stream() as stream,
        ):
            async for _ in stream.map(awaited() if is_awaited else sleepy(frames, taken)):
                break
            state = await stream.state
            await asyncio.sleep(0.5)
            return state

    state = asyncio.run(use())
    assert len(taken) == 2
    assert_same_bits(state, neonrpc.local().load(layer)(np.stack(taken))[1])


def test_abandoning_leaves_the_state_after_the_frames_taken(model, random):
    for stop in range(20):
        frames, taken = random(25, 4), []
        with model.stream() as stream:
            for index, _ in enumerate(stream.map(counting(frames, taken))):
                if index == stop:
                    break
            assert_same_bits(stream.state, model(np.stack(taken))[1])
    wait_for(lambda: "neonrpc-map" not in [thread.name for thread in threading.enumerate()])


@pytest.mark.parametrize("bad", [np.ones(7), "text", KeyError("the source broke")])
def test_a_failure_leaves_the_state_before_it(model, random, bad):
    frames, got = random(9, 4), []

    def source():
        yield from frames[:5]
        if isinstance(bad, Exception):
            raise bad
        yield from (bad, bad, *frames[5:])

    with model.stream() as stream:
        with pytest.raises((neonrpc.InvalidArgument, KeyError)):
            got.extend(stream.map(source()))
        assert_same_bits(np.stack([*got, *stream.feed(frames[5:])]), model(frames)[0])


def test_the_stream_may_be_used_within_the_loop(model, random):
    with model.stream(lanes=2) as stream:
        for _ in stream.map(random(12, 2, 4)):
            stream.reset(lanes=[1])
        assert stream.state[0].any(1).tolist() == [True, False]


def test_a_server_that_dies_loses_the_state(random):
    with (
        Server() as server,
        server.connect() as device,
        device.load(random.gru(4, 5)).stream() as stream,
    ):
        results = stream.map(random(100, 4))
        next(results)
        server.process.kill()
        server.process.wait()
        for use in (lambda: list(results), lambda: stream.step(random(4))):
            with pytest.raises(neonrpc.StateLost):
                use()


@pytest.mark.parametrize(("frames", "window"), [(3, 8), ({"x": 1}, 8), ([], 0), ([], "8")])
def test_wrong_arguments(model, frames, window):
    with pytest.raises(neonrpc.InvalidArgument, match=r"frames|window"):
        model.stream().map(frames, window)


def test_asyncio(server, random):
    layer, frames, taken = random.gru(4, 5), random(30, 2, 4), []
    plain = neonrpc.local().load(layer)

    async def slowly():
        for frame in frames:
            await asyncio.sleep(0)
            yield frame

    async def never():
        yield frames[0]
        await asyncio.Event().wait()

    async def use():
        async with await neonrpc.aio.connect(server.address) as device:
            model = await device.load(layer)
            async with model.stream(lanes=2) as stream:
                assert_same_bits(
                    np.stack([y async for y in stream.map(slowly())]), plain(frames)[0]
                )
                await stream.reset(lanes=[0, 1])
                async for _ in stream.map(counting(frames, taken)):
                    break
                assert_same_bits(await stream.state, plain(np.stack(taken))[1])
                results = stream.map(never())
                await anext(results)
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(anext(results), 0.1)
                with pytest.raises(neonrpc.StateLost):
                    await stream.state

    asyncio.run(use())
