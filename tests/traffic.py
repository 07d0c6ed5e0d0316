"""A steady mix of calls, some of them refused, for whatever watches a server."""

import threading
import time
from contextlib import contextmanager, suppress

import neonrpc
from arrays import Random


def _call_until(stop, server):
    random = Random(0)
    with (
        server.connect() as device,
        device.load(random.gru(96, 96), name="wake_word").stream() as stream,
    ):
        conv = device.load(neonrpc.Conv2d(random(64, 64, 3, 3), padding=1), name="features")
        values, planes, frame = random(65536), random(1, 64, 28, 28), random.bytes(480, 640, 3)
        while not stop.is_set():
            for step in random(random.between(4, 24), 96):
                stream.step(step)
            device.exp(values[: random.between(1, len(values))])
            device.interpolate(frame, (224, 224), layout="HWC")
            conv(planes)
            if random.between(0, 4) == 0:
                with suppress(neonrpc.InvalidArgument):
                    device.add([1, 2], [1, 2, 3])
            time.sleep(0.03)


@contextmanager
def traffic(server):
    stop = threading.Event()
    caller = threading.Thread(target=_call_until, args=(stop, server))
    caller.start()
    try:
        yield
    finally:
        stop.set()
        caller.join()
