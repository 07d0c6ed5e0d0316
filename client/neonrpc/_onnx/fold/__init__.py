"""Evaluates a node whose inputs are constant, by the rule that lowers it, if it has one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._contract.tensors import FLOAT32
from ..._graph.exact import is_float
from ..._graph.values import Known
from ..lower import (
    RULES,
    Rule,
    einsum,
    elementwise,
    fourier,
    lower,
    norms,
    products,
    reductions,
    sampling,
    transcendental,
)
from ..node import Node
from . import tensors
from .folder import Folder

FOLDS: dict[str, Rule] = {**RULES, **tensors.RULES}
_COMPUTES = {
    name
    for kind in (
        einsum,
        elementwise,
        fourier,
        norms,
        products,
        reductions,
        sampling,
        transcendental,
    )
    for name in kind.RULES
}


def fold(node: Node) -> tuple[Sequence[Known], bool]:
    """The results, and whether every machine would give just these bits."""
    folder, narrow = Folder(), None
    if node.operator in _COMPUTES and is_float(node[0].dtype) and node[0].dtype.itemsize < 4:
        # A node rounds to its type once, however many steps its rule has.
        narrow = node[0].dtype
        inputs = [
            x.astype(FLOAT32) if isinstance(x, np.ndarray) and x.dtype == narrow else x
            for x in node.inputs
        ]
        node = replace(node, inputs=inputs)
    with np.errstate(all="ignore"):
        made = [
            np.asarray(x) if isinstance(x, np.generic) else x for x in lower(folder, node, FOLDS)
        ]
        if narrow is not None:
            made[0] = np.asarray(made[0]).astype(narrow)
    return made, folder.is_exact
