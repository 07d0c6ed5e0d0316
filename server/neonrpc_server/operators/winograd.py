"""The Winograd weight transform."""

from neonrpc import InvalidArgument
from neonrpc._tensors import Array

from ..backend import Context, native
from .plan import Plan, float_bytes
from .shapes import wrong_shape


def winograd_weights(
    threads: int,
    weight: Array,
    tile: int = 2,
    layout: str = "hwio",
    row_stride: int | None = None,
    matrix_stride: int | None = None,
) -> Plan:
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

    def run(context: Context) -> list[Array]:
        result = native.winograd_weights(context, weight, tile, layout == "oihw", row, matrix)
        return [result.reshape(-1) if flat else result.reshape(matrices, inputs, outputs)]

    return Plan([float_bytes(matrices, matrix)], 0, run)
