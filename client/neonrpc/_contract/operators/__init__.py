"""The operators of a graph, each with a rule that checks its inputs' types and gives its outputs'.

The importer and the server both hold a graph to these. neonrpc.proto says what the fields mean.
"""

from typing import TypeAlias

from .exact import COMPARISONS, EXACT_FUNCTIONS, Cast, CumSum, Exact, Reduce, Require, Where
from .floats import (
    Activation,
    Apply,
    Convolve,
    Fourier,
    MatMul,
    Pool,
    Recur,
    Resample,
    Resize,
    Softmax,
    as_image,
    check_lengths,
)
from .indices import Lookup, NonZero, Scatter, Suppress, TopK
from .movement import Concat, Expand, Gather, Reshape, Slice, Transpose
from .quantised import Dequantize, IntegerConvolve, IntegerMatMul, Quantize
from .rules import Arithmetic, Movement, Shapes, Types, one_of

__all__ = [
    "COMPARISONS",
    "EXACT_FUNCTIONS",
    "Activation",
    "Apply",
    "Arithmetic",
    "Cast",
    "Concat",
    "Convolve",
    "CumSum",
    "Dequantize",
    "Exact",
    "Expand",
    "Fourier",
    "Gather",
    "IntegerConvolve",
    "IntegerMatMul",
    "Lookup",
    "MatMul",
    "Movement",
    "NonZero",
    "Operator",
    "Pool",
    "Quantize",
    "Recur",
    "Reduce",
    "Require",
    "Resample",
    "Reshape",
    "Resize",
    "Scatter",
    "Shapes",
    "Slice",
    "Softmax",
    "Suppress",
    "TopK",
    "Transpose",
    "Types",
    "Where",
    "as_image",
    "check_lengths",
    "one_of",
]

Operator: TypeAlias = (
    Apply
    | Activation
    | Convolve
    | MatMul
    | Recur
    | Pool
    | Reduce
    | Softmax
    | Resample
    | Reshape
    | Transpose
    | Slice
    | Expand
    | Concat
    | Gather
    | Cast
    | Exact
    | Where
    | CumSum
    | Require
    | Lookup
    | Scatter
    | TopK
    | NonZero
    | Suppress
    | Quantize
    | Dequantize
    | IntegerMatMul
    | IntegerConvolve
    | Fourier
)
