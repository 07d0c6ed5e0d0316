"""One node at a time in onnxruntime, mended where it departs from the standard."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, ValueInfoProto, helper

from .._contract.errors import Error
from .._contract.tensors import FLOAT16, FLOAT32, INTEGERS, Array
from .._graph.exact import exactly
from .._onnx.scope import label
from . import onnx_quantised, typed_reference

# Values are arrays, lists of them for sequences, or None for an input that is left out.
Operation = Callable[[Sequence[Any]], list[Any]]
_IR_VERSION = 8
# onnxruntime's long sums lose up to half of their digits, as over a flat image. These are run in
# float64, and those for which it has no such kernel are run by NumPy.
_LONG_SUMS = {
    *("LayerNormalization", "LogSoftmax", "ReduceL2", "ReduceMean", "ReduceSum"),
    *("RMSNormalization", "Softmax"),
}
# Each with the sign of what it looks for.
_EXTREMES = {"GlobalMaxPool": 1, "MaxPool": 1, "ReduceMax": 1, "ReduceMin": -1}


def attributes_of(node: Any) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def casts_to_half(node: Any) -> bool:
    return bool(node.op_type == "Cast" and attributes_of(node)["to"] == TensorProto.FLOAT16)


def _declared(name: str, value: Any) -> Any:
    if isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else 1
        return helper.make_tensor_sequence_value_info(name, kind, None)
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, kind, None)


def _explicit_pads(operator: str, rules: dict[str, Any], inputs: Sequence[Any]) -> dict[str, Any]:
    """SAME padding is never negative, as onnxruntime's is under a stride above the kernel."""
    extents = np.array(inputs[0].shape[2:])
    kernel = np.array(rules.get("kernel_shape") or inputs[1].shape[2:])
    strides = np.array(rules.get("strides", 1))
    reach = (kernel - 1) * rules.get("dilations", 1) + 1
    if operator == "ConvTranspose":
        extra = np.array(rules.get("output_padding", 0))
        total = reach + extra - strides
        rules = rules | {"output_padding": (extra + np.maximum(-total, 0)).tolist()}
    else:
        total = (extents - 1) // strides * strides + reach - extents
    total = np.maximum(total, 0)
    before = total // 2 if rules["auto_pad"] == b"SAME_UPPER" else total - total // 2
    pads = {"auto_pad": "NOTSET", "pads": [*before.tolist(), *(total - before).tolist()]}
    return {name: value for name, value in rules.items() if name != "ceil_mode"} | pads


class Runtime:
    """Nodes that differ only in their names share a session."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._sessions: dict[bytes, Any] = {}
        self._options = options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        # Each session would keep threads and memory of its own.
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False

    def operation(self, node: Any, inputs: Sequence[Any]) -> Operation:
        """The node's meaning, for inputs with the types and shapes of these."""
        operator, rules = node.op_type, attributes_of(node)
        if operator == "Sigmoid":  # its own is good to 1e-7, which is all of an empty scene's score
            return lambda x: [np.asarray(1 / (1 + np.exp(-x[0])))]
        if operator in ("GroupNormalization", "InstanceNormalization"):
            return lambda x: [_normalize_groups(rules, *x)]
        if casts_to_half(node):
            return lambda x: [x[0].astype(FLOAT16).astype(FLOAT32)]
        if operator == "Cast" and inputs[0].dtype == FLOAT32:  # the standard leaves overflow open
            dtype = helper.tensor_dtype_to_np_dtype(rules["to"])
            if dtype in INTEGERS:
                return lambda x: [typed_reference.cast(x[0], dtype)]
        if operator in ("Div", "Mod") and inputs[0].dtype in INTEGERS:  # it may crash
            function = "fmod" if rules.get("fmod") else operator.lower()
            return lambda x: [_divide(node, function, *x)]
        if operator in onnx_quantised.MENDS:

            def other(name: str, given: Sequence[Any], own: dict[str, Any]) -> Operation:
                domain = node.domain if name == operator else ""
                made = helper.make_node(name, [], node.output, label(node), domain=domain, **own)
                return (self._unmended if name == operator else self.operation)(made, given)

            return onnx_quantised.MENDS[operator](other, operator, rules, inputs)
        if operator == "TopK" and not rules.get("sorted", 1):  # any order is allowed
            node = helper.make_node(operator, [], node.output, node.name, **rules | {"sorted": 1})
        if operator == "GlobalAveragePool":
            axes = tuple(range(2, inputs[0].ndim))
            return lambda x: [x[0].mean(axes, float, keepdims=True).astype(x[0].dtype)]
        if operator in _LONG_SUMS and inputs[0].dtype == FLOAT32:
            return self._in_float64(node, inputs)
        if rules.get("auto_pad", b"").startswith(b"SAME") and "output_shape" not in rules:
            rules = _explicit_pads(operator, rules, inputs)
            node = helper.make_node(operator, node.input, node.output, node.name, **rules)
        make = self._rounding_up if rules.get("ceil_mode") else self._unmended
        run = make(node, inputs)
        if operator == "Slice" and len(inputs) > 2:  # it takes the largest end for "all the way"
            return lambda x: run([*x[:2], np.minimum(x[2], 2**31 - 2), *x[3:]])
        if operator in ("GRU", "LSTM") and len(inputs) > 5 and inputs[4] is not None:
            return lambda x: _keep_idle_states(x, run(x))
        if operator == "Attention" and len(node.output) > 3 and rules.get("is_causal"):
            return lambda x: _with_infinite_masks(run(x))
        if operator in _EXTREMES and inputs[0].dtype.kind == "f":
            return lambda x: _keep_nans(run, x, _EXTREMES[operator])
        return run

    def _rounding_up(self, node: Any, inputs: Sequence[Any]) -> Operation:
        """A pool's last window neither starts in the padding nor counts what it overhangs, as it
        does in some versions of onnxruntime."""
        rules, extents = attributes_of(node), inputs[0].shape[2:]
        pads = np.reshape(rules.get("pads", [0, 0] * len(extents)), (2, -1))
        counts = (extents + pads[0] - 1) // rules.get("strides", 1) + 1
        if rules.pop("count_include_pad", 0):
            rules.pop("pads", None)
        else:
            pads = np.zeros_like(pads)
        run = self._unmended(
            helper.make_node(node.op_type, [], node.output, node.name, **rules), inputs
        )
        edges, kept = [(0, 0), (0, 0), *pads.T], (..., *map(slice, counts))
        return lambda x: [y[kept] for y in run([np.pad(x[0], edges)])]

    def _in_float64(self, node: Any, inputs: Sequence[Any]) -> Operation:
        if node.op_type == "ReduceL2":  # which not every onnxruntime has in float64
            squares = helper.make_node("ReduceSumSquare", node.input, node.output, node.name)
            squares.attribute.extend(node.attribute)
            run = self._in_float64(squares, inputs)
            return lambda x: [np.asarray(np.sqrt(run(x)[0]))]
        run = self._unmended(node, _recast(inputs, FLOAT32, float))
        return lambda x: _recast(run(_recast(x, FLOAT32, float)), float, FLOAT32)

    def _unmended(self, node: Any, inputs: Sequence[Any]) -> Operation:
        names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
        results = [f"y{index}" for index in range(len(node.output))]
        plain = helper.make_node(node.op_type, names, results, domain=node.domain)
        plain.attribute.extend(node.attribute)
        declared = [_declared(name, x) for name, x in zip(names, inputs, strict=True) if name]
        graph = helper.make_graph(
            [plain], "node", declared, [ValueInfoProto(name=y) for y in results]
        )
        key = graph.SerializeToString()

        def run(values: Sequence[Any]) -> list[Any]:
            feeds = {name: x for name, x in zip(names, values, strict=True) if name}
            try:
                if key not in self._sessions:
                    self._sessions[key] = self._session(graph)
                return list(self._sessions[key].run(results, feeds))
            except Exception as error:  # its errors have no common base
                raise Error(
                    f"onnxruntime cannot run {node.op_type} {label(node)!r}, so the file cannot be "
                    f"checked: {error}"
                ) from None

        return run

    def _session(self, graph: Any) -> Any:
        opsets, functions = self._model.opset_import, self._model.functions
        model = helper.make_model(
            graph, opset_imports=opsets, functions=functions, ir_version=_IR_VERSION
        )
        return onnxruntime.InferenceSession(
            model.SerializeToString(), self._options, ["CPUExecutionProvider"]
        )


def _recast(values: Sequence[Any], old: Any, new: Any) -> list[Any]:
    return [x.astype(new) if x is not None and x.dtype == old else x for x in values]


def _divide(node: Any, function: str, a: Array, b: Array) -> Array:
    if not b.all():
        raise Error(f"{node.op_type} {label(node)!r} divides by zero on this data")
    return np.asarray(exactly(function, a, b))


def _normalize_groups(rules: dict[str, Any], x: Array, scale: Array, bias: Array) -> Array:
    groups = x.reshape(len(x), rules.get("num_groups") or x.shape[1], -1).astype(float)
    groups -= groups.mean(2, keepdims=True)
    groups /= np.sqrt(groups.var(2, keepdims=True) + rules.get("epsilon", 1e-5))
    y = groups.reshape(len(x), len(scale), -1) * scale[:, None] + bias[:, None]
    return np.asarray(y, x.dtype).reshape(x.shape)


def _keep_idle_states(inputs: Sequence[Any], outputs: list[Array]) -> list[Array]:
    """A sequence of no steps ends in the state that it began in; onnxruntime gives zeros."""
    is_idle = inputs[4] == 0
    for final, initial in zip(outputs[1:], inputs[5:7], strict=False):
        if initial is not None:
            final[:, is_idle] = initial[:, is_idle]
    return outputs


def _with_infinite_masks(outputs: list[Array]) -> list[Array]:
    """Where Attention gives its scores, onnxruntime has the lowest float for minus infinity."""
    outputs[3][outputs[3] == np.finfo(FLOAT32).min] = -np.inf
    return outputs


def _keep_nans(run: Operation, inputs: Sequence[Any], sign: int) -> list[Array]:
    """onnxruntime's extremes drop a NaN or not by where it lies, and may stop short of infinity."""
    x, outputs = inputs[0], run(inputs)

    def sees(marks: Array) -> Any:
        return sign * run([np.asarray(sign * marks, x.dtype), *inputs[1:]])[0] > 0

    if not np.isfinite(x).all():
        outputs[0][~sees(x != -sign * np.inf)] = -sign * np.inf
        outputs[0][sees(np.isnan(x))] = np.nan
    return outputs
