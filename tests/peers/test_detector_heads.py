"""Detectors' last steps, from both of PyTorch's exporters, through a server."""

import numpy as np
import pytest
import torch
from onnxscript import opset18

import neonrpc
from onnx_models import answers, session

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters' own
OVERLAP = 0.4


# torchvision's operator exports to the same nodes, but needs a far larger build of torch.
@torch.library.custom_op("heads::nms", mutates_args=())
def nms(boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    return scores.argsort(descending=True)[::2].clone()  # only traced: onnxruntime is the reference


@nms.register_fake
def _(boxes, scores):
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def nms_by_dynamo(boxes, scores):
    boxes, scores = opset18.Unsqueeze(boxes, [0]), opset18.Unsqueeze(scores, [0, 1])
    rows = opset18.NonMaxSuppression(boxes, scores, [2**63 - 1], [OVERLAP])
    return opset18.Reshape(opset18.Slice(rows, [2], [3], [1]), [-1])


def nms_by_tracing(g, boxes, scores):
    def constant(*values):
        return g.op("Constant", value_t=torch.tensor(values))

    boxes, scores = g.op("Unsqueeze", boxes, constant(0)), g.op("Unsqueeze", scores, constant(0, 1))
    rows = g.op("NonMaxSuppression", boxes, scores, constant(2**63 - 1), constant(OVERLAP))
    return g.op("Squeeze", g.op("Gather", rows, constant(2), axis_i=1), constant(1))


def decoded(rows):
    centres, sizes = rows[0, :, :2], rows[0, :, 2:4].abs()
    return torch.cat([centres - sizes / 2, centres + sizes / 2], 1), rows[0, :, 4:].sigmoid()


class Best(torch.nn.Module):
    def forward(self, rows):
        boxes, scores = decoded(rows)
        best, places = scores.flatten().topk(20)
        return boxes[places // 5], best, places % 5


class Suppressed(torch.nn.Module):
    def forward(self, rows):
        boxes, scores = decoded(rows)
        best, labels = scores.max(1)
        passes = best > 0.8
        boxes, best, labels = boxes[passes], best[passes], labels[passes]
        kept = nms(boxes + 100 * labels[:, None].float(), best)[:30]
        return torch.cat([boxes[kept], best[kept, None]], 1), labels[kept]


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("head", [Best, Suppressed])
def test_a_head(remote, random, tmp_path, head, dynamo):
    torch.onnx.register_custom_op_symbolic("heads::nms", nms_by_tracing, 13)
    table = {"custom_translation_table": {torch.ops.heads.nms.default: nms_by_dynamo}}
    path, rows = tmp_path / "head.onnx", random(1, 200, 9)
    options = {"input_names": ["rows"], "dynamo": dynamo, **(table if dynamo else {})}
    torch.onnx.export(head().eval(), (torch.tensor(rows),), path, **options)
    model, theirs, counts = remote.load(neonrpc.Graph.from_onnx(path)), session(path), []
    for shift in (0, 1, 9):
        got, expected = model({"rows": rows - shift}), answers(theirs, {"rows": rows - shift})
        for name, array in expected.items():
            np.testing.assert_allclose(got[name], array, rtol=1e-5, atol=1e-6, strict=True)
        counts.append(len(array))
    assert head is Best or 30 == counts[0] > counts[1] > counts[2] == 0
