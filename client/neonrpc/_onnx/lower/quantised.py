"""Quantised operators."""

from collections.abc import Callable

from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand
from ..node import Node

RULES: dict[str, Callable[[GraphBuilder, Node], Operand | tuple[Operand, ...]]] = {}
