"""Writes one of the benchmarks' networks for XNNPACK: a LiteRT file, with the channels last."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from architectures import INPUT, Network
from neonrpc._contract.tensors import Array
from peers import Node

_FUSED = {"Relu": schema.ActivationFunctionType.RELU, "Clip": schema.ActivationFunctionType.RELU6}
_MOVES = ("Concat", "Split", "MaxPool", "Resize", "Flatten")  # whose tensors need one scale


def _table(kind: str, **fields: Any) -> Any:
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


def _with_fused_activations(nodes: list[Node]) -> list[Node]:
    fused: list[Node] = []
    for operator, inputs, outputs, attributes in nodes:
        if operator in _FUSED:
            before, sources, results, settings = fused.pop()
            assert results == inputs[:1], "an activation follows its convolution or sum at once"
            fused.append((before, sources, outputs, settings | {"activation": _FUSED[operator]}))
        else:
            fused.append((operator, inputs, outputs, attributes))
    return fused


def _quantisations(net: Network) -> dict[str, tuple[float, int]]:
    """Each tensor's scale and zero point."""
    groups = {name: {name} for name in net.values}
    for operator, inputs, outputs, _ in net.nodes:
        if operator in _MOVES:
            group = set().union(*(groups[name] for name in inputs + outputs if name in groups))
            groups.update(dict.fromkeys(group, group))
    found = {}
    for name, group in groups.items():
        low = min(0, *(float(net.values[each].min()) for each in group))
        high = max(0, *(float(net.values[each].max()) for each in group))
        found[name] = (high - low) / 255, round(-128 - low * 255 / (high - low))
    # LiteRT fixes a sigmoid's.
    return found | {node[2][0]: (1 / 256, -128) for node in net.nodes if node[0] == "Sigmoid"}


class _Writer:
    def __init__(self, net: Network, arithmetic: str) -> None:
        self.net, self.arithmetic = net, arithmetic
        self.quantisations = _quantisations(net) if arithmetic == "int8" else {}
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.codes: list[int] = []
        self.buffers = [_table("Buffer")]
        self.indices = {name: self.tensor_like(name, self.shape(name)) for name in net.values}

    def shape(self, name: str) -> tuple[int, ...]:
        batch, channels, *image = self.net.values[name].shape
        return (batch, *image, channels)

    def tensor(self, shape: tuple[int, ...], dtype: str = "float32", **fields: Any) -> int:
        kind = getattr(schema.TensorType, dtype.upper())
        self.tensors.append(_table("Tensor", shape=shape, type=kind, **fields))
        return len(self.tensors) - 1

    def tensor_like(self, name: str, shape: tuple[int, ...]) -> int:
        if self.arithmetic != "int8":
            return self.tensor(shape)
        scale, zero = self.quantisations[name]
        quantisation = _table("QuantizationParameters", scale=[scale], zeroPoint=[zero])
        return self.tensor(shape, "int8", quantization=quantisation)

    def buffer(self, data: bytes) -> int:
        self.buffers.append(_table("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.buffers) - 1

    def constant(self, array: Array, **fields: Any) -> int:
        buffer = self.buffer(array.tobytes())
        return self.tensor(array.shape, array.dtype.name, buffer=buffer, **fields)

    def integers(self, values: Any) -> int:
        return self.constant(np.array(values, np.int32))

    def operator(
        self, name: str, inputs: list[int], outputs: list[int], options: str = "", **fields: Any
    ) -> int:
        code = getattr(schema.BuiltinOperator, name)
        if code not in self.codes:
            self.codes.append(code)
        node = _table(
            "Operator", opcodeIndex=self.codes.index(code), inputs=inputs, outputs=outputs
        )
        if options:
            node.builtinOptions = _table(f"{options}Options", **fields)
            node.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
        self.operators.append(node)
        return outputs[0]

    def weights(self, x: str, weight: Array, bias: Array, axis: int = 0) -> list[int]:
        """`axis` is that of the output's channels."""
        if self.arithmetic == "float32":
            return [self.constant(weight), self.constant(bias)]
        if self.arithmetic == "float16":
            return [
                self.operator("DEQUANTIZE", [self.constant(half)], [self.tensor(half.shape)])
                for half in (weight.astype(np.float16), bias.astype(np.float16))
            ]

        def rounded(array: Array, scales: Array, dtype: type, axis: int) -> int:
            quantisation = _table(
                "QuantizationParameters",
                scale=scales.ravel(),
                zeroPoint=np.zeros(scales.size, np.int64),
                quantizedDimension=axis,
            )
            return self.constant(np.rint(array / scales).astype(dtype), quantization=quantisation)

        others = tuple(each for each in range(weight.ndim) if each != axis)
        scales = np.abs(weight).max(others, keepdims=True) / 127
        return [
            rounded(weight, scales, np.int8, axis),
            rounded(bias, scales.ravel() * self.quantisations[x][0], np.int32, 0),
        ]

    def window(self, x: str, attributes: dict[str, Any]) -> tuple[int, dict[str, int]]:
        """The input and options of a convolution or a pool.

        LiteRT's own padding is lopsided at stride 2, so there zeros are added first. XNNPACK fuses
        that into a convolution, and the one such pool follows a ReLU.
        """
        stride, pad = attributes["strides"][0], attributes["pads"][0]
        fields = {"strideH": stride, "strideW": stride, "padding": schema.Padding.SAME}
        if stride == 1 or pad == 0:
            return self.indices[x], fields
        batch, height, width, channels = self.shape(x)
        padded = self.tensor_like(x, (batch, height + 2 * pad, width + 2 * pad, channels))
        pads = self.integers([[0, 0], [pad, pad], [pad, pad], [0, 0]])
        self.operator("PAD", [self.indices[x], pads], [padded])
        return padded, fields | {"padding": schema.Padding.VALID}

    def add(self, node: Node) -> None:
        operator, inputs, outputs, attributes = node
        x, results = inputs[0], [self.indices[name] for name in outputs]
        sources = [self.indices[name] for name in inputs if name in self.indices]
        stored = [self.net.stored[name] for name in inputs if name in self.net.stored]
        fused = {"fusedActivationFunction": attributes.get("activation", 0)}

        def emit(name: str, operands: list[int], options: str = "", **fields: Any) -> None:
            self.operator(name, operands, results, options, **fields)

        match operator:
            case "Conv" if attributes["group"] == 1:
                source, fields = self.window(x, attributes)
                weights = self.weights(x, stored[0].transpose(0, 2, 3, 1), stored[1])
                emit("CONV_2D", [source, *weights], "Conv2D", **fields, **fused)
            case "Conv":
                source, fields = self.window(x, attributes)
                weights = self.weights(x, stored[0].transpose(1, 2, 3, 0), stored[1], axis=3)
                fields |= fused | {"depthMultiplier": 1}
                emit("DEPTHWISE_CONV_2D", [source, *weights], "DepthwiseConv2D", **fields)
            case "Gemm":
                weights = self.weights(x, stored[0], stored[1])
                emit("FULLY_CONNECTED", sources + weights, "FullyConnected")
            case "MaxPool":
                source, fields = self.window(x, attributes)
                fields["filterHeight"], fields["filterWidth"] = attributes["kernel_shape"]
                emit("MAX_POOL_2D", [source], "Pool2D", **fields)
            case "GlobalAveragePool":
                emit("MEAN", [*sources, self.integers([1, 2])], "Reducer", keepDims=True)
            case "Flatten":
                emit("RESHAPE", [*sources, self.integers(self.shape(outputs[0]))])
            case "Add" | "Mul":
                emit(operator.upper(), sources, operator, **fused)
            case "Sigmoid":
                emit("LOGISTIC", sources)
            case "Concat":
                emit("CONCATENATION", sources, "Concatenation", axis=3)
            case "Split":
                emit("SPLIT", [self.integers(3), *sources], "Split", numSplits=len(results))
            case "Resize":  # XNNPACK has no nearest, and LiteRT's would cut its graph in three
                batch, height, width, channels = self.shape(x)
                copies = self.tensor_like(x, (batch, height, width, 4 * channels))
                self.operator("CONCATENATION", sources * 4, [copies], "Concatenation", axis=3)
                emit("DEPTH_TO_SPACE", [copies], "DepthToSpace", blockSize=2)
            case _:
                raise NotImplementedError(operator)


def serialized(net: Network, outputs: list[str], arithmetic: str) -> bytes:
    """It takes and gives float32 in every arithmetic, as the ONNX files do."""
    writer = _Writer(net, arithmetic)
    image, results = writer.indices[INPUT], [writer.indices[name] for name in outputs]
    if arithmetic == "int8":
        image = writer.tensor(writer.shape(INPUT))
        writer.operator("QUANTIZE", [image], [writer.indices[INPUT]])
    for node in _with_fused_activations(net.nodes):
        writer.add(node)
    if arithmetic == "int8":
        results = [
            writer.operator("DEQUANTIZE", [index], [writer.tensor(writer.shape(name))])
            for name, index in zip(outputs, results, strict=True)
        ]
    metadata = []
    if arithmetic == "float16":
        buffer = writer.buffer(b"fp16accfp16")
        metadata.append(_table("Metadata", name="reduced_precision_support", buffer=buffer))
    graph = _table(
        "SubGraph",
        tensors=writer.tensors,
        inputs=[image],
        outputs=results,
        operators=writer.operators,
    )
    codes = [
        _table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        for code in writer.codes
    ]
    model = _table(
        "Model",
        version=3,
        operatorCodes=codes,
        subgraphs=[graph],
        buffers=writer.buffers,
        metadata=metadata,
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
