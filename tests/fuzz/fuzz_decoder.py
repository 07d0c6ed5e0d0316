"""Any bytes are either refused with a neonrpc error or run: as the header of a transfer, as a saved
model's file, or as a ModelInferRequest. The first byte says which.

A graph that loads is also run, on inputs that the bytes seed, so that indices are often wild.
"""

import struct
import sys
import tempfile
import zlib
from contextlib import suppress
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
    from neonrpc._wire.schema import DESCRIPTION, TRANSFER
    from neonrpc._wire.writer import Writer
    from neonrpc_server.backend import native
    from neonrpc_server.engine.budget import Budget
    from neonrpc_server.engine.catalogue import Catalogue
    from neonrpc_server.engine.engine import Engine
    from neonrpc_server.engine.exchange import Arrival, Exchange
    from neonrpc_server.engine.service import Service
    from neonrpc_server.folder import Folder
    from neonrpc_server.grpc.inference_messages import messages, read_inference
    from neonrpc_server.limits import Limits

from arrays import Random
from neonrpc._verify.random_typed_graphs import RandomTypedGraph, any_values
from neonrpc._wire.methods import CALLS
from samples import as_part, valid_requests

LIMITS = Limits(memory_budget_bytes=8 << 20, max_tensor_bytes=1 << 20)
ENGINE = Engine(1, LIMITS)
BUDGET = Budget(LIMITS, ENGINE.shared.arenas)
SERVICE = Service(ENGINE, BUDGET, None, Catalogue(BUDGET))
MODELS = tempfile.TemporaryDirectory()
FOLDER, FILE = Folder(MODELS.name, SERVICE), Path(MODELS.name, "fuzzed.neonrpc")
SAVED = Path(__file__).parents[1] / "service/saved_format_1"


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


def try_transfer(data):
    header = Reader(True, True, LIMITS.check_tensor).read(TRANSFER, data)
    model = header.model if type(header) is requests.Load else None  # serving drops it
    if type(header) in TRANSFER.members:
        serve(header)
    if model and type(model.layers[0]) is Graph:
        serve(run_of(model, np.random.default_rng(zlib.crc32(data))))


def try_file(data):
    """As it is, and then with lengths and checksums that are right, or few would get further."""
    split = 36 + int.from_bytes(data[12:16], "little")
    message, weights = data[36:split], data[split:]
    numbers = 1, len(message), len(weights), zlib.crc32(message), zlib.crc32(weights)
    header = struct.pack("<8sIIQII", b"\x89neonrpc", *numbers)
    for content in (data, header + struct.pack("<I", zlib.crc32(header)) + message + weights):
        FILE.write_bytes(content)
        with suppress(neonrpc.Error):
            FOLDER._load("fuzzed", FILE)
            description = SERVICE.catalogue.peek("fuzzed").description
            Reader(False).read(DESCRIPTION, Writer().write(DESCRIPTION, description))
        SERVICE.catalogue.remove("fuzzed")


def try_inference(data):
    read_inference(data, LIMITS)


def try_one(data):
    with suppress(neonrpc.Error, native.Cancelled):
        (try_transfer, try_file, try_inference)[sum(data[:1]) % 3](data[1:])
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
        (corpus / f"{name}-{seed}").write_bytes(b"\0" + as_part(request).SerializeToString())
for path in SAVED.glob("*.neonrpc"):
    (corpus / path.name).write_bytes(b"\1" + path.read_bytes())
for datatype, contents in (("INT8", {"int_contents": [1, 2]}), ("BYTES", None), ("FP32", None)):
    inference = messages.ModelInferRequest(
        inputs=[{"name": "x", "datatype": datatype, "shape": [2], "contents": contents}],
        outputs=[{"name": "y"}],
        parameters={"sequence_id": {"int64_param": 1}, "sequence_end": {"bool_param": True}},
        raw_input_contents=[] if contents else [b"\4\0\0\0data"],
    )
    (corpus / datatype).write_bytes(b"\2" + inference.SerializeToString())
atheris.Setup(sys.argv, try_one)
atheris.Fuzz()
