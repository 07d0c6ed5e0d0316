"""XNNPACK, by way of a LiteRT model that is built here.

It is timed at its best: on its own layout, with its input in place, and making no array.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from neonrpc._contract.tensors import Array, Shape
from peers import Run


class Bytes(NamedTuple):
    """Weights [out, in], to be stored as int8 with a scale for each output."""

    weight: Array


class Operator(NamedTuple):
    name: str  # as in LiteRT's schema
    inputs: Sequence[Array | Bytes | int]  # a constant, or 0 for x, 1 for the first's result...
    shape: Shape
    options: tuple[str, dict[str, Any]] | None = None


def _serialized(x: Array, operators: Sequence[Operator]) -> bytes:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def made(kind: str, **fields: Any) -> Any:
        table = getattr(schema, f"{kind}T")()
        vars(table).update(fields)
        return table

    shapes = [x.shape, *(operator.shape for operator in operators)]
    tensors, buffers = [made("Tensor", shape=shape) for shape in shapes], [made("Buffer")]

    def constant(array: Array | Bytes) -> int:
        if isinstance(array, Bytes):
            scales = np.abs(array.weight).max(1) / 127
            index = constant(np.rint(array.weight / scales[:, None]).astype(np.int8))
            tensors[index].quantization = made(
                "QuantizationParameters", scale=scales, zeroPoint=np.zeros(len(scales), np.int64)
            )
            return index
        buffers.append(made("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        kind = getattr(schema.TensorType, array.dtype.name.upper())
        tensors.append(made("Tensor", shape=array.shape, type=kind, buffer=len(buffers) - 1))
        return len(tensors) - 1

    codes, nodes = [], []
    for index, operator in enumerate(operators):
        code = getattr(schema.BuiltinOperator, operator.name)
        codes.append(made("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        inputs = [each if isinstance(each, int) else constant(each) for each in operator.inputs]
        nodes.append(made("Operator", opcodeIndex=index, inputs=inputs, outputs=[index + 1]))
        if operator.options:
            kind, fields = operator.options
            nodes[-1].builtinOptions = made(kind, **fields)
            nodes[-1].builtinOptionsType = getattr(schema.BuiltinOptions, kind)
    graph = made("SubGraph", tensors=tensors, inputs=[0], outputs=[len(operators)], operators=nodes)
    model = made("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def run(x: Array, *operators: Operator, arrange: Callable[[Array], Array] = np.asarray) -> Run:
    """A run gives a way to fetch its result, which `arrange` puts in our layout."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=_serialized(x, operators), num_threads=1)
    interpreter.allocate_tensors()
    if interpreter._get_ops_details()[-1]["op_name"] != "DELEGATE":
        raise SystemExit(f"LiteRT did not hand {operators[0].name} to XNNPACK")
    interpreter.set_tensor(0, np.ascontiguousarray(x))
    invoke = interpreter.invoke

    def fetch() -> Array:
        return arrange(interpreter.get_tensor(len(operators)))

    return lambda: invoke() or fetch


def on_images(x: Array, *operators: Operator) -> Run:
    """x and the result are NCHW, and the operators work in NHWC."""
    return run(x.transpose(0, 2, 3, 1), *operators, arrange=lambda y: y.transpose(0, 3, 1, 2))


def convolution(x: Array, weight: Array, bias: Array, stride: int, groups: int) -> Run:
    """Padded by half its kernel."""
    (batch, channels, *image), pad = x.shape, weight.shape[-1] // 2
    shape = (batch, *((extent - 1) // stride + 1 for extent in image), len(weight))
    # LiteRT's own padding is lopsided at stride 2, so there the input comes padded already.
    same, valid = 0, 1
    fields = {"padding": same if stride == 1 else valid, "strideH": stride, "strideW": stride}
    if stride > 1:
        x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    if groups == channels > 1:
        options = "DepthwiseConv2DOptions", fields | {"depthMultiplier": 1}
        return on_images(
            x,
            Operator("DEPTHWISE_CONV_2D", [0, weight.transpose(1, 2, 3, 0), bias], shape, options),
        )
    return on_images(
        x,
        Operator(
            "CONV_2D", [0, weight.transpose(0, 2, 3, 1), bias], shape, ("Conv2DOptions", fields)
        ),
    )


def dense(
    source: int, weight: Array, rows: int, bias: Array | None = None, as_bytes: bool = False
) -> Operator:
    """The weight is [out, in]."""
    stored = Bytes(weight) if as_bytes else weight
    inputs: list[Array | Bytes | int] = [source, stored, -1 if bias is None else bias]
    options = "FullyConnectedOptions", {"asymmetricQuantizeInputs": as_bytes}
    return Operator("FULLY_CONNECTED", inputs, (rows, len(weight)), options)
