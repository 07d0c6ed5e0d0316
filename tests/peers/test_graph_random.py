"""Seeded ONNX graphs against onnxruntime, over the operators' attributes and opsets."""

import math

import numpy as np
import onnx
import pytest

from onnx_models import answers, check, make_model, node, session

SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 17)
CURVES = "Neg Abs Sin Cos Tanh Sigmoid Relu Softplus Erf Identity LeakyRelu Elu HardSigmoid"


class Builder:
    """A rule takes a tensor's name and shape, and gives an operator, inputs and attributes."""

    def __init__(self, random, opset, rank=None):
        self.random, self.pick, self.opset = random, random.pick, opset
        shape = [
            self.pick(1, 1, 2),
            *(self.pick(*SIZES) for _ in range((rank or self.pick(3, 4, 4)) - 1)),
        ]
        self.feeds = {"x": random(*shape)}
        self.values, self.nodes, self.stored = dict(self.feeds), [], {}

    def grow(self, rule, is_last=False):
        """A result that other nodes may read must be small, and have three to five axes."""
        names = list(self.values)
        x = self.pick(*names, *names[-1:] * len(names))
        operator, inputs, attributes = getattr(self, rule)(x, self.values[x].shape)
        stored = {}
        for index, given in enumerate(inputs):
            if not isinstance(given, str):
                inputs[index] = f"c{len(self.nodes)}_{index}"
                stored[inputs[index]] = np.int64(given) if isinstance(given, list) else given
        outputs = [f"t{len(self.nodes)}_{i}" for i in range(attributes.pop("outputs", 1))]
        made = node(operator, inputs, outputs, **attributes)
        model = make_model([*self.nodes, made], self.feeds, self.stored | stored, opset=self.opset)
        try:
            results = answers(session(model), self.feeds)
        except Exception:  # onnxruntime refuses it, as when a window does not fit
            return
        if is_last or all(
            0 < y.size < 30_000 and 2 < y.ndim < 6 and abs(y).max() < 50 for y in results.values()
        ):
            self.nodes.append(made)
            self.stored |= stored
            self.values |= results

    def model(self):
        made = list(self.values)[1:]
        outputs = list(dict.fromkeys([made[-1], self.pick(*made), self.pick(*made)]))
        return make_model(self.nodes, self.feeds, self.stored, outputs, self.opset)

    def axis(self, shape):
        return self.random.between(0, len(shape) - 1)

    def weights(self, *shape, terms=1):
        return self.random(*shape, scale=terms**-0.5)

    def moved(self, operator, inputs, since, attributes, **lists):
        """Lists that are inputs since some opset, and attributes before it."""
        if self.opset >= since:
            return operator, [*inputs, *lists.values()], attributes
        return operator, inputs, attributes | lists

    def curve(self, x, shape):
        newer = [name for name, since in (("HardSwish", 14), ("Gelu", 20)) if self.opset >= since]
        name = self.pick(*CURVES.split(), *newer, "Clip", "PRelu", "Pow", "Relu")
        if name == "Clip":
            return self.moved(
                name, [x], 11, {}, min=np.float32(self.pick(0, -1)), max=np.float32(1)
            )
        if name == "PRelu":
            return name, [x, self.weights(self.pick(1, shape[1]), *[1] * (len(shape) - 2))], {}
        if name == "Pow":
            return name, [x, np.float32(self.pick(1, 2, 3, 4))], {}
        return name, [x], {"alpha": 0.3} if name in ("Elu", "LeakyRelu", "HardSigmoid") else {}

    def binary(self, x, shape):
        same = [name for name, value in self.values.items() if value.shape == shape]
        other = self.pick(
            self.weights(*(self.pick(1, n) for n in shape[self.axis(shape) :])), *same
        )
        return (
            self.pick("Add", "Add", "Sub", "Mul", "Max", "Min", "Sum"),
            self.pick([x, other], [other, x]),
            {},
        )

    def window(self, shape):
        kernel = [self.pick(1, 2, 3, 3, 5) for _ in shape[2:]]
        strides = [self.pick(1, 1, 2, 3) for _ in kernel]
        if self.pick(0, 0, 1) and all(s <= k for s, k in zip(strides, kernel, strict=True)):
            mode = self.pick("SAME_UPPER", "SAME_LOWER", "VALID")
            return {"kernel_shape": kernel, "strides": strides, "auto_pad": mode}
        pads = [self.random.between(0, k - 1) for k in kernel * 2]
        dilations = [self.pick(1, 1, 2) for _ in kernel]
        return {"kernel_shape": kernel, "strides": strides, "pads": pads, "dilations": dilations}

    def conv(self, x, shape):
        if len(shape) > 4:
            return self.curve(x, shape)
        attributes, channels = self.window(shape), shape[1]
        groups, kernel = (
            self.pick(1, 1, channels, math.gcd(channels, 2)),
            attributes["kernel_shape"],
        )
        each, terms = (
            self.pick(*(SIZES if groups == 1 else (1, 2))),
            channels // groups * math.prod(kernel),
        )
        bias, attributes["group"] = [self.weights(groups * each)] * self.pick(0, 1), groups
        if self.pick(0, 1):
            weight = self.weights(groups * each, channels // groups, *kernel, terms=terms)
            return "Conv", [x, weight, *bias], attributes
        if "pads" in attributes and self.pick(0, 0, 1):
            sizes = zip(
                shape[2:], attributes["strides"], kernel, attributes["dilations"], strict=True
            )
            attributes["output_shape"] = [
                (n - 1) * s + (k - 1) * d + self.pick(-2, 0, 1) for n, s, k, d in sizes
            ]
            attributes["output_shape"] = [max(n, 1) for n in attributes["output_shape"]]
            del attributes["pads"]
        elif "pads" in attributes:
            attributes["output_padding"] = [self.pick(0, s - 1) for s in attributes["strides"]]
        return (
            "ConvTranspose",
            [x, self.weights(channels, each, *kernel, terms=terms), *bias],
            attributes,
        )

    def pool(self, x, shape):
        operator = self.pick(
            "MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"
        )
        if operator.startswith("Global"):
            return operator, [x], {}
        attributes = self.window(shape)
        # onnxruntime gives a result even where the window is larger than the padded input.
        if any(2 * k - 1 > n for k, n in zip(attributes["kernel_shape"], shape[2:], strict=True)):
            return self.curve(x, shape)
        if self.opset < (10 if operator == "MaxPool" else 19):
            attributes.pop("dilations", None)
        if self.opset >= 10 and "pads" in attributes:
            attributes["ceil_mode"] = self.pick(0, 1)
        if operator == "AveragePool" and (self.opset >= 19 or not attributes.get("ceil_mode")):
            attributes["count_include_pad"] = self.pick(0, 1)
        return operator, [x], attributes

    def norm(self, x, shape):
        name = self.pick("Batch", "Batch", "Instance", "Layer")
        if name == "Layer":
            axis = self.axis(shape)
            vectors = self.weights(2, *shape[axis:])
            return (
                "LayerNormalization",
                [x, *vectors[: self.pick(1, 2)]],
                {"axis": axis, "epsilon": 0.1},
            )
        vectors = [*self.weights(3, shape[1]), abs(self.weights(shape[1])) + 0.5]
        return (
            f"{name}Normalization",
            [x, *vectors[: 4 if name == "Batch" else 2]],
            {"epsilon": 0.1},
        )

    def reduce(self, x, shape):
        name = self.pick("Mean", "Sum", "Max", "Min", "L2", "Softmax", "LogSoftmax")
        if name.endswith("Softmax"):
            return name, [x], {"axis": self.axis(shape) - self.pick(0, len(shape))}
        axes, attributes = list({self.axis(shape), self.axis(shape)}), {"keepdims": self.pick(0, 1)}
        return self.moved(f"Reduce{name}", [x], 13 if name == "Sum" else 18, attributes, axes=axes)

    def product(self, x, shape):
        size = self.pick(*SIZES)
        right, left = (
            self.weights(shape[-1], size, terms=shape[-1]),
            self.weights(size, shape[-2], terms=shape[-2]),
        )
        others = [[x, name] for name, value in self.values.items() if value.shape[-2] == shape[-1]]
        return "MatMul", self.pick([x, right], [left, x], [x, right[:, 0]], *others[-1:]), {}

    def recurrent(self, x, shape):
        if len(shape) != 3:
            return "Reshape", [x, [0, -1, shape[-1]]], {}
        name, direction = self.pick("GRU", "LSTM"), self.pick("forward", "reverse", "bidirectional")
        size, sides, gates = (
            self.pick(*SIZES),
            1 + (direction == "bidirectional"),
            3 + (name == "LSTM"),
        )
        lengths = np.int32([self.random.between(1, shape[0]) for _ in range(shape[1])])
        inputs = [
            x,
            *(self.weights(sides, gates * size, n, terms=2 * n) for n in (shape[-1], size)),
        ]
        inputs += [self.weights(sides, 2 * gates * size), self.pick("", lengths)]
        inputs += self.weights(gates - 2, sides, shape[1], size).tolist()
        inputs[5:] = [np.float32(each) for each in inputs[5:]]
        attributes = {"hidden_size": size, "direction": direction, "outputs": gates - 1}
        attributes |= self.pick({}, {"clip": 0.7})
        attributes["input_forget" if name == "LSTM" else "linear_before_reset"] = self.pick(0, 1)
        if self.pick(0, 1):
            squash = self.pick("Softsign", "Tanh")
            attributes["activations"] = ["HardSigmoid", "LeakyRelu", squash][: gates - 1] * sides
            attributes |= {"activation_alpha": [0.3, 0.1] * sides, "activation_beta": [0.4] * sides}
        return (
            name,
            inputs + [self.weights(sides, 3 * size, terms=9)] * (name == "LSTM"),
            attributes,
        )

    def resize(self, x, shape):
        scales = np.float32([1, 1, *(self.pick(0.5, 1, 1.5, 2, 2, 3) for _ in shape[2:])])
        mode = self.pick("nearest", "linear", *["cubic"] * (self.opset > 10))
        if len(shape) != 4 or (np.int64(scales * shape) == shape).all():  # onnxruntime would copy
            return self.curve(x, shape)
        if self.opset < 11:
            return "Upsample" if self.opset == 9 else "Resize", [x, scales], {"mode": mode}
        coordinates = self.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
        attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
        attributes["nearest_mode"] = self.pick("floor", "round_prefer_floor")
        empty, sizes = np.float32([]), [max(int(n), 1) for n in scales * shape]
        return "Resize", [x, empty, *self.pick([scales], [empty, sizes])], attributes

    def move(self, x, shape):
        axis, rank = self.axis(shape), len(shape)
        extent, between = shape[axis], self.random.between
        same = [name for name, value in self.values.items() if value.shape == shape]
        pads = [
            self.pick(0, 0, 1, min(n - 1, 2)) if i % rank > 1 else 0
            for i, n in enumerate(shape * 2)
        ]
        cut = {
            "starts": [between(-extent, extent)],
            "ends": [self.pick(-1, 99, -99, between(0, extent))],
            "axes": [axis],
        }
        if self.opset >= 10:
            cut["steps"] = [self.pick(1, 1, 2, -1, -2)]
        places = np.argwhere(
            self.pick(self.random(*shape[:2]) > 0, np.arange(shape[1]) >= np.ones(shape[:2]))
        )
        places = places.astype(np.int64, order="C")
        return self.pick(
            ("Transpose", [x], {"perm": self.random.generator.permutation(rank).tolist()}),
            ("Reshape", [x, self.pick([0, -1, shape[-1]], [1, shape[-1], 1, -1])], {}),
            ("Concat", [x, self.pick(*same), self.pick(x, self.weights(*shape))], {"axis": axis}),
            (
                "Gather",
                [x, self.random.generator.integers(0, extent, self.pick((), (3,), (2, 2)))],
                {"axis": axis},
            ),
            ("Tile", [x, [self.pick(1, 1, 2) for _ in shape]], {}),
            ("Expand", [x, [self.pick(1, 3) if n == 1 else 1 for n in shape]], {}),
            (
                "DepthToSpace",
                [x],
                {"blocksize": 1 if shape[1] % 4 else 2}
                | ({"mode": self.pick("DCR", "CRD")} if self.opset > 10 else {}),
            ),
            ("ScatterND", [x, places, self.weights(len(places), *shape[2:])], {}),
            self.moved("Slice", [x], 10, {}, **cut),
            self.moved("Split", [x], 13, {"axis": axis, "outputs": 2}, split=[1, extent - 1]),
            self.moved(
                "Pad",
                [x],
                11,
                {"mode": self.pick("constant", "constant", "reflect", "edge")},
                pads=pads,
            ),
            self.moved("Unsqueeze", [x], 13, {}, axes=[axis]),
            self.moved("Squeeze", [x], 13, {}, axes=[shape.index(min(shape))]),
        )


RULES = [
    "curve",
    "binary",
    "conv",
    "pool",
    "norm",
    "reduce",
    "product",
    "recurrent",
    "resize",
    "move",
]
OPSETS = [9, 10, 11, 13, 17, 18, 20, 22]


@pytest.mark.parametrize("rule", RULES)
def test_each_kind_of_operator(remote, random, rule):
    checked = 0
    for _ in range(150):
        builder = Builder(random, random.pick(*OPSETS), {"recurrent": 3, "resize": 4}.get(rule))
        builder.grow(rule, is_last=True)
        if builder.nodes:
            check(remote, builder.model(), builder.feeds, least=0.1)
            checked += 1
    assert checked >= 125, "onnxruntime refused too many of the graphs"


@pytest.mark.parametrize("opset", OPSETS)
def test_graphs(remote, random, opset):
    for _ in range(25):
        builder, size = Builder(random, opset), random.between(2, 18)
        while len(builder.nodes) < size:
            builder.grow(random.pick(*RULES, "curve", "binary", "binary", "conv", "move", "move"))
        model = builder.model()
        try:
            check(remote, model, builder.feeds, least=1)
        except Exception:
            print(onnx.printer.to_text(model.graph)[-3000:])
            raise
