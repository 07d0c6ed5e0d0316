"""Does a speech denoiser of this shape keep up with a 10 ms hop? The weights are random.

python examples/denoiser.py pi.local
"""

import sys
import time

import numpy as np

import neonrpc

BINS, HIDDEN, HOP_MS, FRAMES = 257, 256, 10, 500
random = np.random.default_rng(0)


def gru() -> neonrpc.GRU:
    input_weight, hidden_weight = random.normal(0, 0.05, (2, 3 * HIDDEN, HIDDEN))
    return neonrpc.GRU(input_weight, hidden_weight, gate_order="rzn", reset_after=True)


denoiser = neonrpc.Sequential(
    neonrpc.Dense(random.normal(0, 0.05, (BINS, HIDDEN)), activation="relu"),
    gru(),
    gru(),
    neonrpc.Dense(random.normal(0, 0.05, (HIDDEN, BINS)), activation="sigmoid"),
)

latencies = []
with neonrpc.connect(sys.argv[1]) as device, device.load(denoiser).stream() as stream:
    for spectrum in random.random((FRAMES, BINS)):
        start = time.perf_counter()
        spectrum *= stream.step(spectrum)
        latencies.append(1000 * (time.perf_counter() - start))
        time.sleep(max(HOP_MS - latencies[-1], 0) / 1000)  # frames arrive in real time

for percentile in (50, 95, 99):
    latency = np.percentile(latencies, percentile)
    print(f"p{percentile}: {latency:.2f} ms, {latency / HOP_MS:.0%} of the {HOP_MS} ms hop")
print(f"{sum(latency > HOP_MS for latency in latencies)} of {FRAMES} frames were late")
