"""The grpcurl commands of docs/protocol.md."""

import base64
import json
import subprocess

import numpy as np

from pages import ROOT, blocks

PAGE = "docs/protocol.md"


def documented_reply(index, server):
    command = blocks(PAGE, "sh")[index].replace("localhost:50051", server.address)
    return json.loads(subprocess.check_output(command, shell=True))


def documented_floats(text):
    """The page must show the same base64."""
    assert text in (ROOT / PAGE).read_text()
    return np.frombuffer(base64.b64decode(text), "<f4").tolist()
