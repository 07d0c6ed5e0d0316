"""YOLOX on a camera here, or on a video. `map` sends a frame while the board works on the last.

pip install onnx opencv-python-headless
python examples/webcam.py pi.local yolox_nano.onnx 0
"""

import sys
from collections.abc import Iterator

import cv2

import neonrpc

if len(sys.argv) != 4:
    sys.exit(__doc__)
target, path, source = sys.argv[1:]
camera = cv2.VideoCapture(int(source) if source.isdecimal() else source)
if not camera.isOpened():
    sys.exit(f"cannot open {source}")


def jpegs() -> Iterator[bytes]:
    while (frame := camera.read()[1]) is not None:
        yield cv2.imencode(".jpg", frame)[1].tobytes()


detector = neonrpc.Sequential(
    neonrpc.Decode("jpeg", order="BGR"),
    neonrpc.Letterbox((416, 416), centred=False),
    neonrpc.Transpose((0, 3, 1, 2)),
    neonrpc.Graph.from_onnx(path),
    neonrpc.Detections("yolox"),
)
with neonrpc.connect(target) as device, device.load(detector).stream() as stream:
    for index, boxes in enumerate(stream.map(jpegs(), window=2)):  # a wider one would lag
        print(f"frame {index}:", [(int(kind), *map(round, box)) for *box, _, kind in boxes])
