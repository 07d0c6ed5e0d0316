"""An outside client that knows the service through reflection alone."""

import base64
import json
import subprocess

import numpy as np

from pages import ROOT, blocks


def grpcurl(*arguments):
    return subprocess.check_output(["grpcurl", "-plaintext", *arguments], text=True)


def test_lists_the_services(server):
    assert {"neonrpc.v1.NeonRpc", "grpc.health.v1.Health"} <= set(
        grpcurl(server.address, "list").split()
    )


def test_the_docs_example_calls_a_kernel(server):
    (command,) = blocks("docs/protocol.md", "sh")
    reply = json.loads(
        subprocess.check_output(command.replace("localhost:50051", server.address), shell=True)
    )
    assert reply["outputs"][0]["data"] in (ROOT / "docs/protocol.md").read_text()
    assert np.frombuffer(base64.b64decode(reply["outputs"][0]["data"]), "<f4").tolist() == [1, 2, 3]
    assert 0 < reply["timing"]["compute"] <= reply["timing"]["server"]
