"""Any bytes, as the header of a transfer, are either refused with a neonrpc error or run."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["neonrpc", "neonrpc_server"]):
    import neonrpc
    from neonrpc._wire import codec
    from neonrpc._wire.methods import CALLS, messages
    from neonrpc_server.backend import native
    from neonrpc_server.engine import NATIVE_FAILURES, Engine
    from neonrpc_server.limits import Limits
    from neonrpc_server.service.budget import Budget
    from neonrpc_server.service.exchange import placeholder
    from neonrpc_server.service.jobs import Jobs

import numpy as np

from arrays import Random
from samples import build, valid_requests

LIMITS = Limits(memory_budget_bytes=8 << 20, max_tensor_bytes=1 << 20)
ENGINE, BUDGET = Engine(1, LIMITS), Budget(LIMITS)
JOBS = Jobs(ENGINE, BUDGET)


def serve(data):
    request = codec.parse(messages.TransferRequest, data)
    name = request.WhichOneof("part")
    if name not in CALLS:
        return

    def plan(decoder):
        fields = decoder.decode(getattr(request, name))
        fields.pop("reply_limit", None)
        return JOBS.plan(name, fields)

    decoder = codec.Decoder(placeholder, LIMITS.check_tensor)
    job = plan(decoder)
    inputs = decoder.inline_bytes + sum(array.nbytes for array in decoder.deferred)
    need = ENGINE.memory_for(inputs, job.output_bytes, job.scratch_bytes)
    grant = BUDGET.admit(need, job.model_id, True, 0, lambda: False)
    try:
        result = plan(codec.Decoder(np.ones)).run(native.Context(1, 0.05), grant)
    finally:
        BUDGET.release(grant)
    made = [array.nbytes for array in result.get("outputs", [])]
    assert made == list(job.output_bytes), "the plan reserved other sizes than the run made"


def try_one(data):
    try:
        serve(data)
    except (neonrpc.Error, *NATIVE_FAILURES):
        assert BUDGET.granted == 0


corpus = Path(sys.argv[1])
for seed in range(6):
    requests = valid_requests(Random(seed))
    for call in CALLS:
        request = build(messages.TransferRequest, {call: requests[call]})
        (corpus / f"{call}-{seed}").write_bytes(request.SerializeToString())
atheris.Setup(sys.argv, try_one)
atheris.Fuzz()
