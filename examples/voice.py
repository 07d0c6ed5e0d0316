"""Finds the speech in a WAV file with Silero's voice detector, whose state stays on the board.

pip install onnx && pip install --no-deps silero-vad
python examples/voice.py pi.local recording.wav
"""

import sys
import wave
from importlib.metadata import distribution

import numpy as np

import neonrpc

STARTS, ENDS = 0.5, 0.35  # the probabilities at which speech does

if len(sys.argv) != 3:
    sys.exit(__doc__)
target, path = sys.argv[1:]
with wave.open(path) as recording:
    rate, channels = recording.getframerate(), recording.getnchannels()
    if rate not in (8000, 16000) or recording.getsampwidth() != 2:
        sys.exit(f"{path} must have 16-bit samples at 8 or 16 kHz")
    samples = np.frombuffer(recording.readframes(recording.getnframes()), "<i2")

# The model takes 32 ms at a time, after the last 4 ms of the frame before.
hop, context = rate * 32 // 1000, rate * 4 // 1000
signal = np.pad(samples.reshape(-1, channels).mean(1) / 32768, (context, hop))
frames = np.lib.stride_tricks.sliding_window_view(signal, context + hop)[::hop, None]

graph = neonrpc.Graph.from_onnx(
    distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx"),
    constants={"sr": rate},
    state={"state": "stateN"},
)
with neonrpc.connect(target) as device, device.load(graph).stream() as stream:
    probabilities = stream.feed(frames).ravel()

start = None
for index, probability in enumerate([*probabilities, 0]):
    if start is None and probability >= STARTS:
        start = index
    elif start is not None and probability < ENDS:
        print(f"speech from {start * hop / rate:.2f} to {index * hop / rate:.2f} s")
        start = None
