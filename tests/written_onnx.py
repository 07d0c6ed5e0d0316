"""Small ONNX models written as text, and their comparison with onnxruntime."""

import numpy as np
import onnx
import onnxruntime

import neonrpc

onnxruntime.set_default_logger_severity(3)


def parse(inputs, body, outputs="y"):
    """The outputs' types are left for the runtime to find."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> model ({inputs}) => () {{ {body} }}'
    )
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return model


def agree(model, feeds, **options):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    loaded = neonrpc.local().load(neonrpc.Graph.from_onnx(model, **options))
    names = [each.name for each in model.graph.input]
    for feed in feeds:
        named = dict(zip(names, feed, strict=True))
        expected, got = session.run(None, named), loaded(named)
        results = got.values() if isinstance(got, dict) else [got]
        for ours, theirs in zip(results, expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
            else:
                np.testing.assert_array_equal(ours, theirs)
