"""Any bytes, as the header of a transfer, are either refused with a neonrpc error or run.

A graph that loads is also run, on inputs that the bytes seed, so that indices are often wild.
"""

import sys
import zlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import atheris
import numpy as np

with atheris.instrument_imports(include=["neonrpc", "neonrpc_server"]):
    import neonrpc
    from neonrpc._contract import requests
    from neonrpc._contract.contents import Reference, with_tensors
    from neonrpc._contract.graph import Graph
    from neonrpc._contract.layers import Model
    from neonrpc._contract.operators import Exact
    from neonrpc._wire.reader import Reader
    from neonrpc._wire.schema import TRANSFER
    from neonrpc_server.backend import native
    from neonrpc_server.engine.budget import Budget
    from neonrpc_server.engine.catalogue import Catalogue
    from neonrpc_server.engine.engine import Engine
    from neonrpc_server.engine.exchange import Arrival, Exchange, Service
    from neonrpc_server.limits import Limits

from arrays import Random
from neonrpc._verify.random_typed_graphs import RandomTypedGraph, any_values
from neonrpc._wire.methods import CALLS
from samples import as_part, valid_requests

LIMITS = Limits(memory_budget_bytes=8 << 20, max_tensor_bytes=1 << 20)
ENGINE = Engine(1, LIMITS)
BUDGET = Budget(LIMITS, ENGINE.shared.arenas)
SERVICE = Service(ENGINE, BUDGET, None, Catalogue(BUDGET))


def filled(tensor):
    return tensor if isinstance(tensor, Reference) else tensor.copy()


def serve(header):
    caller = SimpleNamespace(
        context=native.Context(1, 0.05), has_ended=lambda: False, connection=lambda: ""
    )
    exchange = Exchange(SERVICE, caller)
    try:
        exchange.serve(Arrival(header, 0, lambda: with_tensors(header, filled)))
    finally:
        exchange.release()


def run_of(model, random):
    """Of a model that starts with a graph."""
    graph, lanes = model.layers[0], (model.lanes,) * (model.lanes > 0)
    arrays = []
    for each in graph.fed_types():
        type_ = each._replace(shape=(*lanes, *each.shape))
        if type_.nbytes > 1 << 16 or max(type_.shape, default=0) > 1 << 16:
            raise neonrpc.LimitExceeded("too large to make up")
        arrays.append(any_values(random, type_.dtype, type_.shape))
    (x, *more), state = arrays[: len(graph.inputs)], arrays[len(graph.inputs) :]
    return requests.Run(x, tuple(state), more_inputs=tuple(more), model=model)


def with_wild_operands(graph):
    """Random graphs keep indices in range and divisors odd; this takes those steps out."""
    guards = Exact("mod"), Exact("fmod"), Exact("or")
    nodes = [replace(n, operator=Exact("add")) if n.operator in guards else n for n in graph.nodes]
    return replace(graph, nodes=tuple(nodes))


def try_one(data):
    try:
        header = Reader(True, True, LIMITS.check_tensor).read(TRANSFER, data)
        model = header.model if type(header) is requests.Load else None  # serving drops it
        if type(header) in TRANSFER.members:
            serve(header)
        if model and type(model.layers[0]) is Graph:
            serve(run_of(model, np.random.default_rng(zlib.crc32(data))))
    except (neonrpc.Error, native.Cancelled):
        pass
    assert SERVICE.budget.granted == 0
    assert SERVICE.budget.used <= LIMITS.memory_budget_bytes


corpus = Path(sys.argv[1])
for seed in range(40):
    random = Random(seed)
    samples = {call: request for call, request in valid_requests(random).items() if call in CALLS}
    for index in range(4):
        graph = RandomTypedGraph(random.generator, extents=(1, 2, 3)).write(3)
        graph = with_wild_operands(graph) if index % 2 else graph
        samples[f"typed-{index}"] = requests.Load(Model((graph,), lanes=random.pick(0, 0, 2)))
    for name, request in samples.items():
        (corpus / f"{name}-{seed}").write_bytes(as_part(request).SerializeToString())
atheris.Setup(sys.argv, try_one)
atheris.Fuzz()
