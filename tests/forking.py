"""A program that forks with streams open. It needs only the thin client, and a server's address."""

import asyncio
import glob
import os
import signal
import sys
import traceback

import numpy as np

import neonrpc

GRU = neonrpc.GRU([[1]] * 3, [[1]] * 3, gate_order="zrn", reset_after=True)
FRAMES = np.linspace(-1, 1, 40).reshape(-1, 1)


def in_a_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    assert status == 0, f"the child's status is {status}"


def assert_refused(use):
    try:
        use()
    except neonrpc.StateLost as error:
        message = str(error)
    else:
        message = "nothing was raised"
    assert "forked child" in message, message


def blocking(address):
    with neonrpc.connect(address) as device, device.load(GRU) as model, model.stream() as stream:
        expected = model(FRAMES)[0]

        def child():
            for use in (
                lambda: stream.step([0]),
                lambda: stream.feed(FRAMES),
                lambda: list(stream.map(FRAMES)),
                lambda: stream.state,
                stream.reset,
                lambda: next(results),
            ):
                assert_refused(use)
            assert device.neg(1) == -1
            with model.stream() as own:
                assert np.array_equal(own.feed(FRAMES), expected)
            stream.close()
            device.close()

        results = stream.map(FRAMES[:20], window=2)
        for index, y in enumerate(results):
            assert y == expected[index]
            in_a_child(child)
        assert np.array_equal(stream.feed(FRAMES[20:]), expected[20:])


def awaited(address):
    async def start():
        device = await neonrpc.aio.connect(address)
        return device, await (await device.load(GRU)).stream()

    def child():
        assert_refused(lambda: asyncio.run(stream.step([0])))
        assert asyncio.run(device.neg(1)) == -1

    device, stream = asyncio.run(start())
    in_a_child(child)
    assert asyncio.run(stream.step([0])) == 0
    asyncio.run(device.close())


if __name__ == "__main__":
    blocking(sys.argv[1])
    awaited(sys.argv[1])
    # With epoll, about one child in a hundred aborts, which the forks above would seldom show.
    assert not any("eventpoll" in os.path.realpath(fd) for fd in glob.glob("/proc/self/fd/*"))
    assert "GRPC_POLL_STRATEGY" not in os.environ
    print("the parent went on")
