"""Turns a request's tensors into values."""

from collections.abc import Mapping

import numpy as np

from neonrpc._contract.contents import Reference, digest_of
from neonrpc._contract.tensors import Array, TensorType, expect_shape

from ..constants import Constant, ConstantCache
from ..graph import ABSENT, NODE_BYTES, Builder, Value
from ..target import Target


class FrontEnd(Builder):
    def __init__(
        self, target: Target, cache: ConstantCache, tensors: Mapping[str, Array] | None = None
    ) -> None:
        """`tensors` has the data, by digest, of those that come only once for several uses."""
        super().__init__(target)
        self.inputs: list[Value] = []
        self._cache, self._tensors = cache, tensors or {}
        self._bound: dict[int, Value] = {}
        self._constants: dict[str, Value] = {}

    def bind(self, tensor: Array) -> None:
        """Lets this array stand for the next input."""
        self.inputs.append(Value(TensorType(tensor.dtype, tensor.shape)))
        self._bound[id(tensor)] = self.inputs[-1]

    def tensor(self, tensor: Array | None) -> Value:
        """The input that the array stands for, or else a constant. Equal ones are one value."""
        if tensor is None:
            return ABSENT
        if bound := self._bound.get(id(tensor)):
            return bound
        digest, type_ = digest_of(tensor), TensorType(tensor.dtype, tensor.shape)
        if (value := self._constants.get(digest)) is None or value.type != type_:
            self.target.meter.spend(NODE_BYTES)
            tensor = self._tensors.get(digest, tensor)
            value = self._constants[digest] = Value(type_, is_constant=True)
            value.source = Constant(
                digest, tensor.nbytes, None if isinstance(tensor, Reference) else tensor
            )
            if weight := self._cache.weight(tensor):
                value.range = weight.range
        return value

    def number(self, number: float) -> Value:
        with np.errstate(over="ignore"):
            return self.tensor(np.array(number, np.float32))

    def bias(self, bias: Array | None, length: int) -> Value:
        """Paddle stores a bias as one row, so [1, length] is accepted too."""
        if bias is not None and bias.shape != (1, length):
            expect_shape("bias", bias.shape, (length,))
        return ABSENT if bias is None else self.reshape(self.tensor(bias), (length,))
