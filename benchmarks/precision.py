"""What float16 and int8 weights gain over our own float32, and what they cost on speech."""

import argparse
import sys
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import models
import neonrpc
import peers
import quantised
import suites
from measure import Targets, spare_everyone_page_faults, take_turns
from neonrpc._contract.layers import PRECISIONS
from neonrpc._contract.tensors import Array
from neonrpc._display import duration, table
from workload import normal

NARROW = PRECISIONS[1:]


def check_gains(targets: Targets) -> None:
    device = neonrpc.local(1)
    for make, size in (
        (quantised.gru_step, quantised.GRU_SIZE),
        (quantised.dense, quantised.DENSE_SIZE),
    ):
        times = take_turns({each: make(size, each).ours(device) for each in PRECISIONS})
        for precision, least in zip(NARROW, (1.7, 3), strict=True):
            gain = times["float32"] / times[precision]
            targets.at_least(f"{make(size).name}, {precision} over float32", gain, least)


def check_bytes(targets: Targets) -> None:
    weight = normal(3 * quantised.GRU_SIZE, quantised.GRU_SIZE)
    gru = neonrpc.GRU(weight, weight, gate_order="zrn", reset_after=True)
    chain, device = neonrpc.Sequential(gru, neonrpc.Dense(weight.T)), neonrpc.local(1)
    loaded = {each: models.resident(device.load(chain, precision=each)) for each in PRECISIONS}
    sizes = {each: model.footprint.total_bytes for each, model in loaded.items()}
    for precision, most in zip(NARROW, (0.52, 0.28), strict=True):
        targets.at_most(f"resident bytes in {precision}", sizes[precision] / sizes["float32"], most)


def check_models(folder: Path | None, targets: Targets) -> None:
    rows, slowest = [], 0.0
    for path, options in models.described(folder):
        runs = {
            each: models.whole(path, options, precision=each).ours(neonrpc.local(1))
            for each in PRECISIONS
        }
        plain, *narrow = take_turns(runs, rounds=21).values()
        rows.append((path.stem, duration(plain), *(f"{plain / own:.2f}x" for own in narrow)))
        slowest = max(slowest, max(narrow) / plain)
    print(table(("speed", *PRECISIONS), rows))
    targets.at_most("the slowest model's time at a lower precision", slowest, 1.05)


def _spectra(sound: Array, hop: int, window: Array | float = 1) -> Array:
    return np.fft.rfft(sliding_window_view(sound, 512)[::hop] * window)


def _parts(spectra: Array) -> Array:
    return np.stack([spectra.real, spectra.imag], -1)[:, None, :, None]


# From sound at 16 kHz to each model's frames.
FRAMES: dict[str, Callable[[Array], Array]] = {
    "silero_vad": lambda sound: sliding_window_view(sound, 576)[::512, None],
    "dtln_1": lambda sound: np.abs(_spectra(sound, 128))[:, None, None],
    "dtln_2": lambda sound: sliding_window_view(sound, 512)[::128, None, None],
    "gtcrn": lambda sound: _parts(_spectra(sound, 256, np.sqrt(np.hanning(513)[:-1]))),
}


def _by_onnxruntime(model: Any, feedback: dict[str, str], frames: Array) -> Array:
    session = peers.session_for(model)
    given = {port.name: np.zeros(port.shape, np.float32) for port in session.get_inputs()}
    names, results = [port.name for port in session.get_outputs()], []
    (fed,), (result,) = given.keys() - feedback.keys(), set(names) - set(feedback.values())
    for frame in frames:
        outputs = dict(zip(names, session.run(None, given | {fed: frame}), strict=True))
        given |= {name: outputs[source] for name, source in feedback.items()}
        results.append(outputs[result])
    return np.stack(results)


def check_speech(folder: Path | None, recording: Path, targets: Targets) -> None:
    """Errors are root mean squares, as a share of our float32 result's."""
    with wave.open(str(recording)) as file:
        sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    for path, options in models.described(folder):
        if path.stem not in FRAMES:
            continue
        frames = np.ascontiguousarray(FRAMES[path.stem](sound), np.float32)
        graph = neonrpc.Graph.from_onnx(path, **options)
        results = {
            each: neonrpc.local(1).load(graph, precision=each).stream().feed(frames)
            for each in PRECISIONS
        }
        # Unsigned weights never saturate, so this is the peer's error at its least.
        if path.stem.startswith("dtln"):
            from onnxruntime.quantization import QuantType

            for name, kinds in (
                ("onnxruntime", None),
                ("with float32 convolutions", ["MatMul", "LSTM"]),
            ):
                model = quantised.dynamic(
                    models.prepared(path, options),
                    weight_type=QuantType.QUInt8,
                    op_types_to_quantize=kinds,
                )
                results[name] = _by_onnxruntime(model, options["state"], frames)
        exact = results.pop("float32")
        errors = {k: np.linalg.norm(y - exact) / np.linalg.norm(exact) for k, y in results.items()}
        print(
            f"       error of {path.stem}: {', '.join(f'{k} {e:.2g}' for k, e in errors.items())}"
        )
        if "onnxruntime" in errors:
            share = float(errors["int8"] / errors["onnxruntime"])
            targets.at_most(f"int8 error of {path.stem}, over onnxruntime's", share, 1.25)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    suites.add_arguments(parser)
    options, targets = parser.parse_known_args()[0], Targets()
    if options.only or options.shift or "int8" not in (options.suite or ["int8"]):
        return 0
    spare_everyone_page_faults()
    check_gains(targets)
    check_bytes(targets)
    check_models(options.models, targets)
    for recording in sorted(options.models.glob("*.wav")) if options.models else ():
        check_speech(options.models, recording, targets)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
