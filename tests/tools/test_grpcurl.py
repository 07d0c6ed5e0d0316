"""An outside client that knows the services through reflection alone."""

import subprocess

import neonrpc
from grpcurl import documented_floats, documented_reply
from servers import Server


def test_it_lists_and_describes_the_services(server):
    def grpcurl(verb):
        return subprocess.check_output(["grpcurl", "-plaintext", server.address, verb], text=True)

    services = {"neonrpc.v1.NeonRpc", "inference.GRPCInferenceService", "grpc.health.v1.Health"}
    assert services <= set(grpcurl("list").split())
    assert services <= set(grpcurl("describe").split())


def test_the_docs_example_calls_a_kernel(server):
    reply = documented_reply(0, server)
    assert documented_floats(reply["outputs"][0]["data"]) == [1, 2, 3]
    assert 0 < reply["timing"]["compute"] <= reply["timing"]["server"]


def test_the_docs_example_calls_a_named_model(tmp_path):
    neonrpc.Softmax().save(tmp_path / "softmax.neonrpc")
    with Server("--models", tmp_path) as server:
        reply = documented_reply(1, server)
    assert documented_floats(reply["raw_output_contents"][0]) == [0.5, 0.5]
    assert reply["outputs"] == [{"name": "y", "datatype": "FP32", "shape": ["2"]}]
