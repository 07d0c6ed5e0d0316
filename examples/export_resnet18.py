"""Writes a pretrained ResNet-18 as an ONNX file, for resnet18.py.

pip install torch onnxscript huggingface_hub safetensors
python examples/export_resnet18.py resnet18.onnx
"""

import sys
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> tuple[Any, Any]:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3)
        self.downsample = nn.Sequential(*convolution(inputs, outputs, 1, 2) if stride > 1 else ())

    def forward(self, x: Any) -> Any:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> Any:
    net, (conv, norm) = nn.Sequential(), convolution(3, 64, 7, 2)
    layers = {"conv1": conv, "bn1": norm, "relu": nn.ReLU(), "pool": nn.MaxPool2d(3, 2, 1)}
    for stage, width in enumerate((64, 128, 256, 512), 1):
        blocks = Block(max(width // 2, 64), width), Block(width, width)
        layers[f"layer{stage}"] = nn.Sequential(*blocks)
    layers |= {"mean": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    for name, layer in layers.items():
        net.add_module(name, layer)
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return net.eval()


def export(path: str, dynamo: bool = True) -> None:
    names: Any = {"input_names": ["image"], "output_names": ["logits"]}
    image = torch.zeros(1, 3, 224, 224)
    torch.onnx.export(resnet18(), (image,), path, dynamo=dynamo, verbose=False, **names)


if __name__ == "__main__":
    export(sys.argv[1])
