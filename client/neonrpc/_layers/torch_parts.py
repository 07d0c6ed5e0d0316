"""Puts together the weights that PyTorch stores in parts: normalised, or pruned."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arguments.tensors import as_tensor
from .._contract.errors import InvalidArgument
from .._contract.tensors import Array


def _weight_norm(gain: Array, direction: Array) -> Array:
    kept = gain.shape or (1,) * direction.ndim
    across = tuple(axis for axis, extent in enumerate(kept) if extent == 1)
    weight: Array = direction * (gain / np.sqrt((direction**2).sum(across, keepdims=True)))
    return weight


def _spectral_norm(original: Array, left: Array, right: Array) -> Array:
    """As in eval mode, where the two vectors stay as they are."""
    axis = original.shape.index(len(left))
    weight: Array = original / (
        left @ np.moveaxis(original, axis, 0).reshape(len(left), -1) @ right
    )
    return weight


_NEW = "parametrizations.{}."
# The keys of each form, and what makes the weight of them. A part may itself be in parts.
_FORMS: list[tuple[tuple[str, ...], Callable[..., Array]]] = [
    (("{}_orig", "{}_mask"), np.multiply),
    (("{}_orig", "{}_u", "{}_v"), _spectral_norm),
    (("{}_g", "{}_v"), _weight_norm),
    ((_NEW + "original0", _NEW + "original1"), _weight_norm),
    ((_NEW + "original", _NEW + "0._u", _NEW + "0._v"), _spectral_norm),
]


def join_parts(entries: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Any other parametrization is code that a state_dict does not hold, so it is refused."""
    for patterns, join in _FORMS:
        first = re.compile(re.escape(patterns[0]).replace(r"\{\}", r"(\w+)"))
        for match in filter(None, map(first.fullmatch, list(entries))):
            keys = [pattern.format(match[1]) for pattern in patterns]
            if match[1] in entries or not all(key in entries for key in keys):
                continue
            parts = [as_tensor(prefix + key, entries.pop(key)).astype(np.float64) for key in keys]
            try:
                with np.errstate(all="ignore"):
                    entries[match[1]] = join(*parts)
            except ValueError:
                listed = ", ".join(
                    f"{prefix}{k} {p.shape}" for k, p in zip(keys, parts, strict=True)
                )
                raise InvalidArgument(f"the parts of a weight do not fit: {listed}") from None
    if unknown := [prefix + key for key in entries if key.startswith("parametrizations.")]:
        raise InvalidArgument(
            f"state_dict has parametrized weights, {', '.join(unknown[:16])}; call "
            "torch.nn.utils.parametrize.remove_parametrizations on the module first"
        )
    return entries
