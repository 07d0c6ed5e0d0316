"""What prepares a picture becomes one node."""

import numpy as np
import pytest

from graphs import running, target
from neonrpc import Crop, Decode, Expression, Interpolate, Letterbox, Sequential, Transpose
from neonrpc._contract import layers
from neonrpc._contract.tensors import UINT8, TensorType
from neonrpc_server.compiler.constants import ConstantCache
from neonrpc_server.compiler.front_end.builder import FrontEnd
from neonrpc_server.compiler.front_end.chain import Chain

PLANES = Transpose((0, 3, 1, 2))
BY_CHANNEL = Expression("(x / 255 - mean) * x", mean=np.ones((3, 1, 1)))


@pytest.mark.parametrize(
    ("after", "kinds"),
    [
        ([Letterbox(16), PLANES, BY_CHANNEL], ["Picture"]),
        ([PLANES, Interpolate(20), Crop(16), BY_CHANNEL], ["Picture"]),
        (
            [Interpolate(20, layout="NHWC", like="pillow"), PLANES, Crop(16), BY_CHANNEL],
            ["Picture", "Resize", "Picture"],
        ),
        ([Letterbox(16), PLANES, Expression("x - ramp", ramp=range(16))], ["Picture", "Formula"]),
    ],
)
def test_what_fuses(after, kinds):
    goal, parts = target(), Sequential(Decode("nv12"), *after)._parts
    chain = Chain(FrontEnd(goal, ConstantCache()), layers.Model(parts))
    graph, _ = chain.graph(goal, [TensorType(UINT8, (36, 40))])
    assert [type(node.operator).__name__ for node in running(graph)] == ["Reshape", *kinds]
