"""Any bytes, as the header of a transfer, are either refused with a neonrpc error or run."""

import sys
from pathlib import Path
from types import SimpleNamespace

import atheris

with atheris.instrument_imports(include=["neonrpc", "neonrpc_server"]):
    import neonrpc
    from neonrpc._contract.contents import Reference, with_tensors
    from neonrpc._wire.reader import Reader
    from neonrpc._wire.schema import TRANSFER
    from neonrpc_server.backend import native
    from neonrpc_server.engine.budget import Budget
    from neonrpc_server.engine.engine import Engine
    from neonrpc_server.engine.exchange import Arrival, Exchange, Service
    from neonrpc_server.limits import Limits

from arrays import Random
from neonrpc._wire.methods import CALLS
from samples import as_part, valid_requests

LIMITS = Limits(memory_budget_bytes=8 << 20, max_tensor_bytes=1 << 20)
ENGINE = Engine(1, LIMITS)
SERVICE = Service(ENGINE, Budget(LIMITS, ENGINE.shared.arenas), None)


def filled(tensor):
    return tensor if isinstance(tensor, Reference) else tensor.copy()


def try_one(data):
    caller = SimpleNamespace(
        context=native.Context(1, 0.05), has_ended=lambda: False, connection=lambda: ""
    )
    exchange = Exchange(SERVICE, caller)
    try:
        header = Reader(True, True, LIMITS.check_tensor).read(TRANSFER, data)
        if type(header) in TRANSFER.members:
            exchange.serve(Arrival(header, 0, lambda: with_tensors(header, filled)))
    except (neonrpc.Error, native.Cancelled):
        pass
    finally:
        exchange.release()
    assert SERVICE.budget.granted == 0
    assert SERVICE.budget.used <= LIMITS.memory_budget_bytes


corpus = Path(sys.argv[1])
for seed in range(40):
    requests = valid_requests(Random(seed))
    for call in CALLS:
        request = as_part(requests[call])
        (corpus / f"{call}-{seed}").write_bytes(request.SerializeToString())
atheris.Setup(sys.argv, try_one)
atheris.Fuzz()
