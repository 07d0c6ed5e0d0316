"""Denoises a recording with GTCRN. Samples go to the board, and clean ones come back.

pip install onnx soundfile  # the model is from github.com/Xiaobin-Rong/gtcrn
python examples/denoise.py pi.local gtcrn.onnx noisy.wav clean.wav
"""

import sys

import numpy as np
import soundfile

import neonrpc

RATE, SIZE, HOP = 16000, 512, 256
LATE = SIZE - HOP  # samples, by which the result follows its input

if len(sys.argv) != 5:
    sys.exit(__doc__)
target, path, noisy, clean = sys.argv[1:]
samples, rate = soundfile.read(noisy, always_2d=True)
if rate != RATE:
    sys.exit(f"{noisy} has {rate} samples a second, but the model takes {RATE}")
hops = np.pad(samples.mean(1), (0, LATE + -len(samples) % HOP)).reshape(-1, HOP)

state = {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")}
denoiser = neonrpc.Sequential(
    neonrpc.STFT(SIZE, HOP, window="sqrt_hann"),
    neonrpc.Reshape((1, -1, 1, 2)),
    neonrpc.Graph.from_onnx(path, state=state),
    neonrpc.Reshape((1, -1, 2)),
    neonrpc.ISTFT(SIZE, HOP, window="sqrt_hann"),
)
with neonrpc.connect(target) as device, device.load(denoiser).stream() as stream:
    result = np.concatenate(list(stream.map(hops)))
soundfile.write(clean, result[LATE : LATE + len(samples)], RATE)
