"""Reads PyTorch state dicts, without PyTorch."""

from collections.abc import Mapping
from typing import Any

from .._arguments import options
from .._arguments.tensors import as_tensor
from .._contract.errors import InvalidArgument, refuse
from .._contract.layers import Recurrent
from .._contract.tensors import Array
from .cells import LSTM_FAMILY, Family, describe, make_cell
from .torch_parts import join_parts


class TorchWeights:
    """The entries of one module, each of which must be used."""

    def __init__(self, state_dict: Mapping[str, Any], prefix: str) -> None:
        if not isinstance(state_dict, Mapping):
            raise refuse("state_dict", type(state_dict), "a mapping, such as module.state_dict()")
        self._keys = [str(key) for key in state_dict]
        self._prefix = options.text("prefix", prefix)
        if any(key.startswith(f"{prefix}.") for key in self._keys):
            self._prefix += "."
        self._entries = join_parts(
            {
                str(key).removeprefix(self._prefix): value
                for key, value in state_dict.items()
                if str(key).startswith(self._prefix)
            },
            self._prefix,
        )
        self.left = set(self._entries)

    def take(self, name: str) -> Array:
        if name not in self.left:
            similar = [key for key in self._keys if name.removesuffix("_l0") in key] or self._keys
            raise InvalidArgument(
                f"state_dict has no key {self._prefix + name!r}; "
                f"check the prefix against its keys: {', '.join(similar[:6])}"
            )
        self.left.remove(name)
        return as_tensor(self._prefix + name, self._entries[name])

    def take_optional(self, name: str) -> Array | None:
        return self.take(name) if name in self.left else None

    def refuse_leftovers(self, module: str) -> None:
        unknown = sorted(self._prefix + name for name in self.left)
        if unknown:
            raise InvalidArgument(
                f"state_dict has keys that {module} does not: {', '.join(unknown[:16])}"
            )


def _refuse_the_other_family(family: Family, weights: TorchWeights, name: str) -> None:
    other, gates = ("GRU", 3) if family is LSTM_FAMILY else ("LSTM", 4)
    if name in weights.left and "weight_hr_l0" not in weights.left:
        shape = weights.take(name).shape
        weights.left.add(name)
        if len(shape) == 2 and shape[0] == gates * shape[1]:
            raise InvalidArgument(
                f"{name} has the shape {shape} of nn.{other}; use {other}.from_torch"
            )


def read_torch(family: Family, state_dict: Mapping[str, Any], prefix: str) -> Recurrent:
    weights = TorchWeights(state_dict, prefix)
    sides = ["", "_reverse"] if "weight_ih_l0_reverse" in weights.left else [""]
    depth = 1
    while f"weight_ih_l{depth}" in weights.left:
        depth += 1
    suffixes = [f"_l{level}{side}" for level in range(depth) for side in sides]
    _refuse_the_other_family(
        family, weights, "weight_hh" + "_l0" * ("weight_hh" not in weights.left)
    )
    has_bias = any(name.startswith(("bias_ih", "bias_hh")) for name in weights.left)
    take_bias = weights.take if has_bias else weights.take_optional
    cells = [
        make_cell(
            family,
            family.torch_order,
            weights.take(f"weight_ih{suffix}"),
            weights.take(f"weight_hh{suffix}"),
            take_bias(f"bias_ih{suffix}"),
            take_bias(f"bias_hh{suffix}"),
            projection=weights.take_optional(f"weight_hr{suffix}")
            if family is LSTM_FAMILY
            else None,
        )
        for suffix in ([""] if "weight_ih" in weights.left else suffixes)
    ]
    weights.refuse_leftovers(f"nn.{family.name}")
    return describe(family, True, "bidirectional" if len(sides) == 2 else "forward", cells)
