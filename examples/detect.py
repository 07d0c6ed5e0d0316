"""A photograph to boxes: its JPEG goes to the board, and what YOLOX finds there comes back.

pip install onnx
python examples/detect.py pi.local yolox_nano.onnx photo.jpg
"""

import sys
from pathlib import Path

import neonrpc

if len(sys.argv) != 4:
    sys.exit(__doc__)
target, path, photo = sys.argv[1:]
detector = neonrpc.Sequential(
    neonrpc.Decode("jpeg", order="BGR"),
    neonrpc.Letterbox((416, 416), centred=False),
    neonrpc.Transpose((0, 3, 1, 2)),
    neonrpc.Graph.from_onnx(path),
    neonrpc.Detections("yolox"),
)
with neonrpc.connect(target) as device:
    for *box, score, kind in device.load(detector)(Path(photo).read_bytes()):
        print(f"class {kind:.0f} at {score:.2f}:", *map(round, box))
