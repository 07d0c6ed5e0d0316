"""The products that give integer sums."""

import numpy as np

from neonrpc._contract.operators import Convolve, Exact, MatMul
from neonrpc._contract.tensors import INT8, INT32

from ..graph import ABSENT, Builder, Value, is_scalar
from ..integer_operators import IntegerConv, IntegerProduct
from ..passes.integers import pack_integers, signed


def _sums(
    builder: Builder, operator: IntegerConv | IntegerProduct, x: Value, packed: Value, zero: Value
) -> Value:
    return builder.add(operator, x, packed, ABSENT, ABSENT, zero, ABSENT, ABSENT, ABSENT)


def integer_product(builder: Builder, a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
    if 0 in a.shape or 0 in b.shape:
        (shape,) = MatMul().shapes([a.shape, b.shape])
        return builder.expand(builder.constant(np.zeros((), INT32)), shape)
    a, a_zero = signed(builder, a), signed(builder, a_zero)
    product, packed = IntegerProduct(), pack_integers(builder, None, b, b_zero)
    if is_scalar(a_zero):
        return _sums(builder, product, a, packed, a_zero)
    # (a - zero) @ b is a @ b less zero * (ones @ b), since each row has one zero point.
    zero, ones = builder.constant(np.zeros((), INT8)), builder.constant(np.ones((), INT8))
    totals = _sums(builder, product, builder.expand(ones, (1, a.shape[-1])), packed, zero)
    excess = builder.add(Exact("mul"), builder.cast(a_zero, INT32), totals)
    return builder.add(Exact("sub"), _sums(builder, product, a, packed, zero), excess)


def integer_convolution(
    builder: Builder, rule: Convolve, x: Value, weight: Value, x_zero: Value, weight_zero: Value
) -> Value:
    packed = pack_integers(builder, rule, weight, weight_zero)
    return _sums(builder, IntegerConv(rule), signed(builder, x), packed, signed(builder, x_zero))
