"""The Winograd weight transform."""

from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.requests import WinogradWeights
from neonrpc._contract.tensors import wrong_shape

from ..backend import native
from ..program.builder import Builder
from ..program.tensor import Tensor


def winograd_weights(builder: Builder, request: WinogradWeights) -> list[Tensor]:
    weight, tile, layout = request.weight, request.tile, request.layout
    row_stride, matrix_stride = request.row_stride, request.matrix_stride
    if tile not in (2, 4, 6):
        raise InvalidArgument(f"tile is {tile}; expected 2, 4 or 6")
    extents = dict(zip(layout, weight.shape, strict=False))
    if weight.ndim != 4 or (extents["h"], extents["w"]) != (3, 3):
        expected = "[3, 3, in, out]" if layout == "hwio" else "[out, in, 3, 3]"
        raise wrong_shape("weight", weight.shape, f"{expected} for layout {layout.upper()}")
    inputs, outputs, matrices = extents["i"], extents["o"], (tile + 2) ** 2

    row = outputs if row_stride is None else row_stride
    if row < outputs:
        raise InvalidArgument(f"row_stride is {row}; rows of {outputs} outputs would overlap")
    matrix = inputs * row if matrix_stride is None else matrix_stride
    span = (inputs - 1) * row + outputs if inputs else 0
    if matrix < span:
        raise InvalidArgument(
            f"matrix_stride is {matrix}; matrices that span {span} values would overlap"
        )
    flat = row_stride is not None or matrix_stride is not None
    sizes = (tile, inputs, outputs, layout == "oihw", row, matrix)
    return [
        builder.compute(
            (matrices * matrix,) if flat else (matrices, inputs, outputs),
            lambda: native.winograd_weights_step(native.WinogradWeights(*sizes)),
            builder.tensor(weight),
        )
    ]
