"""ResNet-18, with its preprocessing and all of its convolutions on the device.

pip install huggingface_hub safetensors pillow
python examples/resnet18.py pi.local photo.jpg
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from safetensors.numpy import load_file

import neonrpc

MEAN, DEVIATION = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 1, 3, 1, 1))

target, *photos = sys.argv[1:]
weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def conv(name: str, norm: str, stride: int = 1, activation: str = "identity") -> neonrpc.Conv2d:
    """A convolution with its batch norm folded in."""
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    weight = weights[f"{name}.weight"] * gain[:, None, None, None]
    bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
    return neonrpc.Conv2d(
        weight, bias, stride=stride, padding=weight.shape[-1] // 2, activation=activation
    )


def preprocessing(height: int, width: int) -> neonrpc.Sequential:
    size = [235 * side // min(height, width) for side in (height, width)]
    return neonrpc.Sequential(
        neonrpc.Interpolate(size, mode="bicubic", layout="HWC", like="pillow"),
        neonrpc.Crop(224, layout="HWC"),
        neonrpc.Transpose((2, 0, 1)),
        neonrpc.Expression("(x/255 - mean) / deviation", mean=MEAN, deviation=DEVIATION),
    )


with neonrpc.connect(target) as device:
    stem = device.load(conv("conv1", "bn1", 2, "relu"))
    blocks = []
    for name in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        shrinks = f"{name}.downsample.0.weight" in weights
        body = neonrpc.Sequential(
            conv(f"{name}.conv1", f"{name}.bn1", 1 + shrinks, "relu"),
            conv(f"{name}.conv2", f"{name}.bn2"),
        )
        shortcut = (
            device.load(conv(f"{name}.downsample.0", f"{name}.downsample.1", 2))
            if shrinks
            else None
        )
        blocks.append((device.load(body), shortcut))
    head = device.load(
        neonrpc.Sequential(neonrpc.Dense.from_torch(weights, "fc."), neonrpc.Softmax())
    )

    for photo in photos:
        frame = np.asarray(Image.open(photo).convert("RGB"))
        x = stem(device.load(preprocessing(*frame.shape[:2]))(frame))
        # Pooling is not one of neonrpc's kernels, so it happens here.
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        x = sliding_window_view(padded, (1, 1, 3, 3))[:, :, ::2, ::2].max((4, 5, 6, 7))
        for branch, shortcut in blocks:
            x = device.evaluate("relu(a + b)", a=branch(x), b=shortcut(x) if shortcut else x)
        scores = head(x.mean((2, 3)))[0]
        print(f"{photo}: class {scores.argmax()} at {scores.max():.3f}")
