"""model_tour.py TARGET FILE SILERO DETECTOR: a program for the first release that had graphs."""

import pickle
import sys

import neonrpc
from arrays import Random
from tour import refusal


def tour(device, silero, detector):
    random = Random(0)
    voice = neonrpc.Graph.from_onnx(silero, constants={"sr": 16000}, state={"state": "stateN"})
    frames = random(6, 1, 576, scale=0.1)
    for precision in ("float32", "float16", "int8"):
        with device.load(voice, name="voice", precision=precision) as model:
            y, state = model(frames[0])
            yield y, state["state"], model(random(1, 576), state)[0]
            with model.stream(state) as stream:
                yield stream.step(frames[1]), list(stream.map(frames)), stream.feed(frames)
                yield stream.state["state"]
            with model.stream(lanes=3) as stream:
                yield stream.step(frames[:3])
                stream.reset(lanes=[1])
                yield stream.step(frames[3:]), stream.state["state"]
        dense = neonrpc.Dense(random(300, 1000, scale=0.1))
        yield device.load(dense, precision=precision)(random(2, 300))
    faces = neonrpc.Graph.from_onnx(detector)
    yield sorted(device.load(faces)({"image": random(1, 3, 48, 64)}).items())
    chain = neonrpc.Sequential(neonrpc.Interpolate((48, 64)), neonrpc.Expression("x/255"), faces)
    yield device.load(chain)(random.bytes(1, 3, 30, 40))
    yield refusal(lambda: device.load(faces)(random(2, 2)))
    with device.load(random.gru(4, 5)).stream(lanes=2) as stream:
        yield stream.feed(random(3, 2, 4)), stream.state


if __name__ == "__main__":
    with neonrpc.connect(sys.argv[1]) as remote, open(sys.argv[2], "wb") as file:
        pickle.dump(list(tour(remote, *sys.argv[3:])), file)
