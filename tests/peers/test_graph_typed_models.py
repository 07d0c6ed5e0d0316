"""Files with tokens, masks, indices and float16, through a server, against onnxruntime."""

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn
from torch.nn import functional

import neonrpc
from onnx_models import answers, assert_agree, check, detector, session

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters' own


def test_minilm_with_padded_sentences(remote, random):
    tokens = random.generator.integers(0, 30522, (2, 11))
    feeds = {
        "input_ids": tokens,
        "attention_mask": np.int64(np.arange(11) < [[11], [6]]),
        "token_type_ids": np.zeros_like(tokens),
    }
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with remote.load(neonrpc.Graph.from_onnx(path)) as model:
        assert_agree(model(feeds), answers(session(path), feeds))
        tokens[1, 3] = 30522
        with pytest.raises(neonrpc.InvalidArgument, match=r"word_embeddings/Gather.*30522"):
            model(feeds)


def test_moonshines_decoder_from_empty_caches(remote, random):
    path = hf_hub_download("onnx-community/moonshine-tiny-ONNX", "onnx/decoder_model_merged.onnx")
    theirs = session(path)
    caches = [each.name for each in theirs.get_inputs() if each.name.startswith("past")]
    feeds = dict.fromkeys(caches, np.zeros((1, 8, 0, 36), np.float32))
    feeds |= {"input_ids": np.int64([[1]]), "encoder_hidden_states": random(1, 20, 288)}
    for is_cached in (False, True):
        constants = {"use_cache_branch": np.array([is_cached])}
        with remote.load(neonrpc.Graph.from_onnx(path, constants=constants)) as model:
            got = model(feeds)
        assert_agree(got, answers(theirs, feeds | constants))
        feeds |= {name: got[name.replace("past_key_values", "present")] for name in caches}
        feeds["input_ids"] = got["logits"].argmax(-1)


@pytest.mark.parametrize("keep_io_types", [False, True])
def test_a_float16_file_is_near_the_float32_one(remote, random, keep_io_types):
    model, image = detector(random), np.float16(random(1, 3, 48, 64))
    model = onnx.shape_inference.infer_shapes(model)
    exact = answers(session(model), {"image": np.float32(image)})["file"]
    narrow = convert_float_to_float16(model, keep_io_types=keep_io_types, op_block_list=["Add"])
    feeds = {"image": np.float32(image) if keep_io_types else image}
    ours = remote.load(neonrpc.Graph.from_onnx(narrow))(feeds)["file"]
    theirs = answers(session(narrow), feeds)["file"]
    assert ours.dtype == theirs.dtype
    assert np.linalg.norm(ours - exact) <= 1.1 * np.linalg.norm(theirs - exact)


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 5, 1))
        self.register_buffer("palette", torch.randint(0, 256, (5, 3), dtype=torch.uint8))

    def forward(self, image):
        scores = self.net(image.permute(0, 3, 1, 2).float() / 64 - 2)
        scores = functional.interpolate(scores, image.shape[1:3], mode="bilinear")
        mask = scores.argmax(1)
        areas = functional.one_hot(mask, 5).sum((1, 2))
        return mask.to(torch.uint8), self.palette[mask], scores[:, 0].sigmoid() > 0.5, areas


class Transducer(nn.Module):
    """A predictor and a joiner, whose state moves on only after a token that is not blank."""

    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(30, 16), nn.LSTM(16, 16)
        self.join = nn.Linear(16, 30)

    def forward(self, tokens, encoded, h, c):
        embedded = self.embedding(tokens.clamp(min=0)) * (tokens >= 0).unsqueeze(-1)
        y, (new_h, new_c) = self.lstm(embedded.transpose(0, 1), (h, c))
        scores = self.join(torch.tanh(y[-1] + encoded)).log_softmax(-1)
        best, token = scores.max(-1)
        emits = (token % 2 != 0)[None, :, None]
        return best, token, torch.where(emits, new_h, h), torch.where(emits, new_c, c)


class BestBoxes(nn.Module):
    """The end of a detector that needs no suppression."""

    def forward(self, rows):
        boxes, scores = rows.split([4, 6], -1)
        best = scores.amax(-1).topk(7).indices.unsqueeze(-1)
        boxes, scores = (
            boxes.gather(1, best.repeat(1, 1, 4)),
            scores.gather(1, best.repeat(1, 1, 6)),
        )
        scores, places = scores.flatten(1).topk(7)
        boxes = boxes[torch.arange(2)[:, None], places // 6]
        return torch.cat([boxes, scores[..., None], (places % 6)[..., None].float()], -1)


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("kind", [Segmenter, Transducer, BestBoxes])
def test_exports(remote, random, tmp_path, kind, dynamo):
    torch.manual_seed(0)
    feeds = {
        Segmenter: {"image": random.bytes(1, 18, 22, 3)},
        Transducer: {
            "tokens": np.int64([[-1, 3], [29, 0], [7, 7], [1, 2]]),
            "encoded": random(4, 16),
            "h": random(1, 4, 16),
            "c": random(1, 4, 16),
        },
        BestBoxes: {"rows": random(2, 50, 10)},
    }[kind]
    path, inputs = tmp_path / "model.onnx", tuple(map(torch.tensor, feeds.values()))
    torch.onnx.export(kind().eval(), inputs, path, input_names=list(feeds), dynamo=dynamo)
    check(remote, path, feeds)
