"""Every stated limit. docs/limits.md explains them."""

from dataclasses import asdict, dataclass, field

from neonrpc._contract import parts
from neonrpc._contract.contents import tensors_in
from neonrpc._contract.errors import LimitExceeded
from neonrpc._contract.graph import MAX_NODES
from neonrpc._contract.requests import MAX_LENGTHS
from neonrpc._contract.sizes import format_size
from neonrpc._contract.tensors import MAX_RANK

from . import machine

MAX_BENCH_SECONDS = 10
MAX_CHAIN_LAYERS = 64
MAX_EXPRESSION_LENGTH = 4096
MAX_EXPRESSION_DEPTH = 64
MAX_LANES = 1024
MAX_NAMED_MODELS = 256
MAX_THREADS = 256
MAX_TYPED_CONTENTS_BYTES = (
    32 << 20
)  # of a ModelInfer, at the 4 or 8 bytes a number that it is parsed to


@dataclass(frozen=True)
class Limits:
    memory_budget_bytes: int = field(default_factory=lambda: machine.usable_memory() // 2)
    max_tensor_bytes: int = 256 << 20
    max_calls: int = 16
    max_transfers: int = 64
    max_waiting: int = 64
    max_wait_seconds: int = 10
    max_streams: int = 32
    stream_idle_seconds: int = 300
    stall_seconds: int = 15
    max_outage_seconds: int = 30

    def check_tensor(self, name: str, size: int) -> None:
        if size > self.max_tensor_bytes:
            raise LimitExceeded(
                f"{name} takes {format_size(size)}; the limit on a tensor is "
                f"{format_size(self.max_tensor_bytes)} (--max-tensor)"
            )

    def check_tensors(self, request: object) -> None:
        for name, tensor in tensors_in(request):
            self.check_tensor(name, tensor.nbytes)

    def check_memory(self, size: int, subject: str = "the call") -> None:
        if size > self.memory_budget_bytes:
            raise LimitExceeded(
                f"{subject} needs {format_size(size)} of memory; the whole budget is "
                f"{format_size(self.memory_budget_bytes)} (--memory-budget)"
            )

    def as_dict(self) -> dict[str, int]:
        return asdict(self) | {
            "max_rank": MAX_RANK,
            "max_chain_layers": MAX_CHAIN_LAYERS,
            "max_graph_nodes": MAX_NODES,
            "max_ports": parts.MAX_PORTS,
            "max_parts": parts.MAX_PARTS,
            "max_numbers": parts.MAX_NUMBERS,
            "max_name_bytes": parts.MAX_TEXT_BYTES,
            "max_total_name_bytes": parts.MAX_TOTAL_TEXT_BYTES,
            "max_lanes": MAX_LANES,
            "max_named_models": MAX_NAMED_MODELS,
            "max_lengths": MAX_LENGTHS,
            "max_expression_length": MAX_EXPRESSION_LENGTH,
            "max_expression_depth": MAX_EXPRESSION_DEPTH,
            "max_bench_seconds": MAX_BENCH_SECONDS,
        }
