"""A small model for each kind of layer, with an input for it."""

import io

from PIL import Image

import neonrpc
from graphs import layer, matmul
from onnx_models import square_finder


def jpeg(random, height=16, width=24):
    file = io.BytesIO()
    Image.fromarray(random.bytes(height, width, 3)).save(file, "JPEG")
    return file.getvalue()


def square_detector():
    """From a JPEG to boxes, as with YOLOX."""
    return neonrpc.Sequential(
        neonrpc.Decode("jpeg", order="BGR"),
        neonrpc.Letterbox((416, 416), centred=False),
        neonrpc.Transpose((0, 3, 1, 2)),
        neonrpc.Graph.from_onnx(square_finder()),
        neonrpc.Detections("yolox", score=0),
    )


def every_kind(random):
    picture, samples = random(1, 2, 5, 6), random(40, scale=0.3)
    lstm = neonrpc.LSTM(
        random(8, 3), random(8, 1), random(8), gate_order="ifgo", projection=random(1, 2)
    )
    weight = random(6, 9)
    return {
        "dense": (neonrpc.Dense(random(6, 5), random(5), activation="relu"), random(2, 6)),
        "conv2d": (neonrpc.Conv2d(random(4, 1, 3, 3), random(4), padding=1, groups=2), picture),
        "gru": (random.gru(3, 4), random(5, 2, 3)),
        "lstm": (lstm, random(5, 2, 3)),
        "interpolate": (neonrpc.Interpolate((7, 4), mode="bicubic", like="pillow"), picture),
        "crop": (neonrpc.Crop(3, (0, 1)), picture),
        "transpose": (neonrpc.Transpose((0, 2, 3, 1)), picture),
        "softmax": (neonrpc.Softmax(1), picture),
        "expression": (neonrpc.Expression("x*a + 1", a=random(6)), picture),
        "reshape": (neonrpc.Reshape((0, -1, 3)), picture),
        "graph": (layer(lambda b, x: matmul(b, x, weight), (2, 6)), random(2, 6)),
        "decode_jpeg": (neonrpc.Decode("jpeg", order="BGR"), jpeg(random)),
        "decode_nv12": (neonrpc.Decode("nv12", (4, 6), colours="bt709"), random.bytes(6, 6)),
        "letterbox": (neonrpc.Letterbox((8, 8), fill=7, centred=False), random.bytes(1, 4, 6, 3)),
        "detections": (neonrpc.Detections("yolov5", score=0.1), abs(random(1, 9, 8))),
        "top_k": (neonrpc.TopK(2), random(2, 6)),
        "frames": (neonrpc.Frames(8, 4), samples),
        "stft": (neonrpc.STFT(8, 4, window="sqrt_hann"), samples),
        "istft": (neonrpc.ISTFT(8, 4, window="hamming"), random(3, 5, 2)),
        "log_mel": (neonrpc.LogMel(3, rate=1000), samples),
        "chain": (neonrpc.Sequential(random.gru(3, 4), neonrpc.Softmax()), random(5, 1, 3)),
    }


def arrays_in(result):
    """Of outputs and state, however they are nested."""
    if isinstance(result, dict | list | tuple):
        parts = result.values() if isinstance(result, dict) else result
        return [array for part in parts for array in arrays_in(part)]
    return [result]
