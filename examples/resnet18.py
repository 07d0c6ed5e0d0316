"""ResNet-18 as one call: a uint8 photograph goes to the board, and its best class comes back.

pip install onnx pillow
python examples/export_resnet18.py resnet18.onnx
python examples/resnet18.py pi.local resnet18.onnx photo.jpg
"""

import sys

import numpy as np
from PIL import Image, ImageOps

import neonrpc

MEAN, DEVIATION = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 1, 3, 1, 1))

if len(sys.argv) < 3:
    sys.exit(__doc__)
target, path, *photos = sys.argv[1:]
resnet = neonrpc.Graph.from_onnx(path)


def classifier(height: int, width: int) -> neonrpc.Sequential:
    size = [235 * side // min(height, width) for side in (height, width)]
    return neonrpc.Sequential(
        neonrpc.Interpolate(size, mode="bicubic", layout="HWC", like="pillow"),
        neonrpc.Crop(224, layout="HWC"),
        neonrpc.Transpose((2, 0, 1)),
        neonrpc.Expression("(x/255 - mean) / deviation", mean=MEAN, deviation=DEVIATION),
        resnet,
        neonrpc.Softmax(),
        neonrpc.TopK(1),
    )


with neonrpc.connect(target) as device:
    for photo in photos:
        frame = np.asarray(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))
        with device.load(classifier(*frame.shape[:2])) as model:
            score, kind = model(frame)
        print(f"{photo}: class {kind.item()} at {score.item():.3f}")
