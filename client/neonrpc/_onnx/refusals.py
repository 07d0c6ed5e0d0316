"""Words for the nodes that cannot run."""

from typing import Any

from .._contract.errors import InvalidArgument

_QUANTISED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm")


def is_quantised(operator: str) -> bool:
    return any(word in operator for word in _QUANTISED)


def unsupported(node: Any) -> InvalidArgument:
    if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
        return InvalidArgument("its result is random")
    if is_quantised(node.op_type):
        return InvalidArgument("the file is quantised; use the float model")
    return InvalidArgument(f"not supported, from {node.domain}" if node.domain else "not supported")


class Refusals:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], list[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._names)

    def add(self, operator: str, name: str, reason: str) -> None:
        self._names.setdefault((operator, reason), []).append(name)

    def error(self, model: str) -> InvalidArgument:
        count = sum(map(len, self._names.values()))
        lines = [
            f"  {operator} {', '.join(map(repr, names))}: {reason}"
            for (operator, reason), names in self._names.items()
        ]
        return InvalidArgument(
            f"{model} has {count} node{'s' * (count > 1)} that cannot run:\n"
            + "\n".join(lines)
            + "\nTo run the part before, name the tensors to stop at in outputs=."
        )
