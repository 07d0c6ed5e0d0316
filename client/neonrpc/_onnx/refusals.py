"""Words for the nodes that cannot run."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from .._contract.errors import InvalidArgument
from .scope import Site

_MOST_CAUSES, _LONGEST_LINE, _LONGEST_CUT = 12, 240, 600
# Two reasons that differ only in these have one cause.
_PARTICULARS = re.compile(r"'[^']*'|\([\d, ]*\)|\[[\d, ]*\]|(?<!\w)-?\d+")
_QUANTISED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm")


def is_quantised(operator: str) -> bool:
    return any(word in operator for word in _QUANTISED)


def unsupported(node: Any) -> InvalidArgument:
    if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
        return InvalidArgument("its result is random")
    return InvalidArgument(f"not supported, from {node.domain}" if node.domain else "not supported")


def _shortened(text: str, length: int) -> str:
    text = " ".join(text.splitlines())
    return text if len(text) <= length else f"{text[: length // 2]}...{text[3 - length // 2 :]}"


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"


def _advice(cut: Sequence[str], lost_states: Sequence[str]) -> list[str]:
    shown, length = [], 0
    for name in cut:
        if (length := length + len(repr(name)) + len(" --output ")) > _LONGEST_CUT:
            break
        shown.append(name)
    if not shown:
        return []
    some = "" if len(shown) == len(cut) else f" (these are {len(shown)} of {len(cut)} tensors)"
    if lost_states:
        some += f", without the state {_shortened(', '.join(map(repr, lost_states)), 80)}"
    flags = " ".join(f"--output {shlex.quote(name)}" for name in shown)
    return [f"To run the part before{some}, give", f"  outputs={shown!r}", f"  or {flags}"]


class Refusals:
    def __init__(self) -> None:
        self.sites: set[Site] = set()
        self._causes: dict[tuple[str, str], list[tuple[Site, str]]] = {}

    def __bool__(self) -> bool:
        return bool(self.sites)

    def add(self, site: Site, reason: str) -> None:
        if site not in self.sites:
            self.sites.add(site)
            cause = site.operator, _PARTICULARS.sub("", reason)
            self._causes.setdefault(cause, []).append((site, reason))

    def error(
        self, model: str, cut: Sequence[str] = (), lost_states: Sequence[str] = ()
    ) -> InvalidArgument:
        lines, causes = [], list(self._causes.values())
        for (site, reason), *others in causes[:_MOST_CAUSES]:
            first, more = _shortened(repr(site.label), 80), f" and {len(others)} more"
            line = f"  {site.proto.op_type:.60} {first}{more if others else ''}: {reason}"
            lines.append(_shortened(line, _LONGEST_LINE + len(first)))
        if rest := causes[_MOST_CAUSES:]:
            kinds = ", ".join(dict.fromkeys(str(each[0][0].proto.op_type) for each in rest))
            line = f"  and {_nodes(sum(map(len, rest)))} for other causes: {kinds}"
            lines.append(_shortened(line, _LONGEST_LINE))
        head = f"{_shortened(model, _LONGEST_LINE)} has {_nodes(len(self.sites))} that cannot run:"
        return InvalidArgument("\n".join([head, *lines, *_advice(cut, lost_states)]))
