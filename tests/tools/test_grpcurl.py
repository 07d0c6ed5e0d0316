"""An outside client that knows the service through reflection alone."""

import base64
import json
import subprocess

import numpy as np


def grpcurl(*arguments):
    return subprocess.check_output(["grpcurl", "-plaintext", *arguments], text=True)


def test_lists_the_services(server):
    assert {"neonrpc.v1.NeonRpc", "grpc.health.v1.Health"} <= set(
        grpcurl(server.address, "list").split()
    )


def test_calls_a_kernel(server):
    operand = {"shape": [3], "data": base64.b64encode(np.float32([1, 4, 9])).decode()}
    request = json.dumps({"function": "FUNCTION_SQRT", "operands": [operand]})
    reply = json.loads(grpcurl("-d", request, server.address, "neonrpc.v1.NeonRpc/Elementwise"))
    assert np.frombuffer(base64.b64decode(reply["outputs"][0]["data"]), "<f4").tolist() == [1, 2, 3]
    assert 0 < reply["timing"]["compute"] <= reply["timing"]["server"]
