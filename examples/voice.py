"""Finds the speech in a WAV file with Silero's voice detector, whose state stays on the board.

pip install onnx soundfile && pip install --no-deps silero-vad
python examples/voice.py pi.local recording.wav
"""

import sys
from importlib.metadata import distribution

import numpy as np
import soundfile

import neonrpc

STARTS, ENDS = 0.5, 0.35  # the probabilities at which speech does

if len(sys.argv) != 3:
    sys.exit(__doc__)
target, path = sys.argv[1:]
samples, rate = soundfile.read(path, always_2d=True)
if rate not in (8000, 16000):
    sys.exit(f"{path} has {rate} samples a second, but the model takes 8000 or 16000")

# The model takes 32 ms at a time, after the last 4 ms of the frame before.
hop, context = rate * 32 // 1000, rate * 4 // 1000
hops = np.pad(samples.mean(1), (0, -len(samples) % hop)).reshape(-1, hop)
graph = neonrpc.Graph.from_onnx(
    distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx"),
    constants={"sr": rate},
    state={"state": "stateN"},
)
detector = neonrpc.Sequential(neonrpc.Frames(context + hop, hop), graph)
with neonrpc.connect(target) as device, device.load(detector).stream() as stream:
    probabilities = stream.feed(hops).ravel()

start = None
for index, probability in enumerate([*probabilities, 0]):
    if start is None and probability >= STARTS:
        start = index
    elif start is not None and probability < ENDS:
        print(f"speech from {start * hop / rate:.2f} to {index * hop / rate:.2f} s")
        start = None
