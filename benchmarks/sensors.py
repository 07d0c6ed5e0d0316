"""From a camera's bytes or a microphone's samples to the answer, against the usual libraries."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

import models
import neonrpc
import peers
from neonrpc._contract.tensors import Array
from peers import Run
from workload import Workload, normal

Makers = Iterator[Callable[[], Workload]]
# It is in the public domain. The emulated Python has no matplotlib, so it is found by its path.
_PORTRAIT = "build/env/peers/lib/python*/site-packages/matplotlib/**/grace_hopper.jpg"
_PLANES = neonrpc.Transpose((0, 3, 1, 2))


def photograph() -> bytes:
    """720p, with two people in it."""
    portrait = simplejpeg.decode_jpeg(next(models.HERE.parent.glob(_PORTRAIT)).read_bytes())
    half = neonrpc.local(1).interpolate(portrait, (750, 640), layout="HWC")[:720]
    pixels = np.hstack([half, half[:, ::-1]])
    return bytes(simplejpeg.encode_jpeg(pixels, quality=70, colorsubsampling="420"))


def _yolox_by_opencv(path: Path, file: bytes, cv2: Any) -> Run:
    session = peers.session_for(models.prepared(path, {}))
    cells = np.array(
        [(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(416 // s, 416 // s)], np.float32
    )

    def run() -> Any:
        picture = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
        height, width = picture.shape[:2]
        scale = min(416 / height, 416 / width)
        small = cv2.resize(picture, (round(width * scale), round(height * scale)))
        sides = 0, 416 - small.shape[0], 0, 416 - small.shape[1]
        boxed = cv2.copyMakeBorder(small, *sides, cv2.BORDER_CONSTANT, value=(114,) * 3)
        ((rows,),) = session.run(None, {"images": cv2.dnn.blobFromImage(boxed)})
        is_likely = rows[:, 4] > 0.25
        rows, cell = rows[is_likely], cells[is_likely]
        scores, classes = rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1)
        size = np.exp(rows[:, 2:4]) * cell[:, 2:] / scale
        corner = (rows[:, :2] + cell[:, :2]) * cell[:, 2:] / scale - size / 2
        kept = cv2.dnn.NMSBoxesBatched(np.hstack([corner, size]), scores, classes, 0.25, 0.45)
        corners = np.hstack([corner, corner + size]).clip(0, (width, height) * 2)
        return np.column_stack([corners, scores, classes])[kept]

    return run


def detector(path: Path) -> neonrpc.Layer:
    return neonrpc.Sequential(
        neonrpc.Decode("jpeg", order="BGR"),
        neonrpc.Letterbox(416, centred=False),
        _PLANES,
        neonrpc.Graph.from_onnx(path),
        neonrpc.Detections("yolox"),
    )


def jpeg_to_boxes(path: Path) -> Workload:
    file, chain = photograph(), detector(path)

    def check(library: str, boxes: Array) -> None:
        people, ties = (boxes[boxes[:, 5] == kind, :4] for kind in (0, 27))
        centres = np.sort(ties[:, ::2].mean(1))
        if (len(people), len(ties)) != (2, 2) or abs(centres - (322, 958)).max() > 10:
            raise SystemExit(f"{library} did not find two people and their ties:\n{boxes}")

    return Workload(
        "a 720p JPEG to YOLOX's boxes",
        lambda device: partial(device.load(chain), file),
        {"opencv": partial(peers.opencv, partial(_yolox_by_opencv, path, file))},
        check=check,
    )


def nv12_to_planes(shift: int) -> Workload:
    height, width, side = 1080 + 18 * shift, 1920 + 32 * shift, 640
    frame = np.random.default_rng(0).integers(0, 256, (height * 3 // 2, width), np.uint8)
    chain = neonrpc.Sequential(
        neonrpc.Decode("nv12"), neonrpc.Letterbox(side), _PLANES, neonrpc.Expression("x / 255")
    )

    def by_opencv(cv2: Any) -> Run:
        def run() -> Any:
            small = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (side, 360))
            boxed = cv2.copyMakeBorder(small, 140, 140, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
            return cv2.dnn.blobFromImage(boxed, 1 / 255)

        return run

    return Workload(
        f"{height}p NV12 to letterboxed {side}x{side} planes",
        lambda device: partial(device.load(chain), frame),
        {"opencv": partial(peers.opencv, by_opencv)},
        tolerance=2.01 / 255,
    )


def denoiser(path: Path, options: dict[str, Any]) -> Workload:
    """The peer is our own step of the graph alone, on the spectrum of the same samples."""
    graph, hop = neonrpc.Graph.from_onnx(path, **options), normal(256, scale=0.1)
    analysis = neonrpc.Sequential(
        neonrpc.STFT(512, 256, window="sqrt_hann"), neonrpc.Reshape((1, 257, 1, 2))
    )
    synthesis = neonrpc.Sequential(
        neonrpc.Reshape((1, 257, 2)), neonrpc.ISTFT(512, 256, window="sqrt_hann")
    )
    here = neonrpc.local(1)
    spectrum = here.load(analysis)(hop)[0]
    first_samples = here.load(synthesis)(here.load(graph)(spectrum)[0])[0]

    def check(library: str, y: Array) -> None:
        samples = y if library == "neonrpc" else here.load(synthesis)(y)[0]
        if not np.array_equal(samples, first_samples):
            raise SystemExit(f"{library} differs from the three layers one by one")

    def ours(device: neonrpc.Device) -> Run:
        return partial(
            device.load(neonrpc.Sequential(analysis, graph, synthesis)).stream().step, hop
        )

    def alone() -> Run:
        return partial(here.load(graph).stream().step, spectrum)

    return Workload(
        "STFT, GTCRN and ISTFT", ours, {"the-graph-alone": alone}, warm_ups=20, check=check
    )


def log_mel(seconds: int) -> Workload:
    samples = normal(16_000 * seconds, scale=0.1)

    def by_kaldi() -> Run:
        import kaldi_native_fbank as kaldi

        options = kaldi.FbankOptions()
        options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
        given = [0.0] * 240 + samples.tolist()  # it takes a list soonest

        def run() -> Any:
            bank = kaldi.OnlineFbank(options)
            bank.accept_waveform(16_000, given)
            # Nobody is charged for fetching the frames.
            return lambda: np.array([*map(bank.get_frame, range(bank.num_frames_ready))])

        return run

    def check(library: str, result: Any) -> None:
        if library == "neonrpc":
            ours.append(result[0])
        elif not abs(result() - ours[-1]).max() <= 5e-3:
            raise SystemExit(f"neonrpc and {library} differ by more than 5e-3")

    ours: list[Array] = []
    return Workload(
        f"LogMel of {seconds} s",
        lambda device: partial(device.load(neonrpc.LogMel()), samples),
        {"kaldi-native-fbank": by_kaldi},
        check=check,
    )


def photographs(folder: Path | None) -> Makers:
    if folder and (path := folder / "yolox_nano.onnx").exists():
        yield partial(jpeg_to_boxes, path)


def denoisers(folder: Path | None) -> Makers:
    for path, options in models.described(folder):
        if path.stem == "gtcrn":
            yield partial(denoiser, path, options)
