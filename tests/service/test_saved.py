"""Saved models' files."""

import asyncio
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import neonrpc
from arrays import Random
from layer_kinds import arrays_in, every_kind
from neonrpc._contract import layers
from neonrpc._contract.contents import digest_of, stand_in
from neonrpc._contract.operators import Operator
from neonrpc._contract.saved import SavedModel
from neonrpc._wire import model_file
from neonrpc._wire.schema import SAVED_MODEL
from neonrpc._wire.writer import Writer
from onnx_models import make_model, node
from servers import Server

# Written by the first release that had the format. Add to these files, and never write one again.
FORMAT_1 = Path(__file__).with_name("saved_format_1")
KINDS = every_kind(Random(0))


@pytest.fixture
def file(tmp_path, random):
    neonrpc.Dense(random(6, 5), random(5)).save(tmp_path / "dense.neonrpc")
    return tmp_path / "dense.neonrpc"


def refusal(path, data):
    path.write_bytes(data)
    with pytest.raises(neonrpc.InvalidArgument) as caught:
        neonrpc.local(1).load(path)
    assert str(path) in str(caught.value)
    return str(caught.value).replace(str(path), "")


def framed(message, data=b"", version=1):
    """As docs/serving.md lays it out."""
    numbers = version, len(message), len(data), zlib.crc32(message), zlib.crc32(data)
    header = struct.pack("<8sIIQII", b"\x89neonrpc", *numbers)
    return header + struct.pack("<I", zlib.crc32(header)) + message + data


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("*.neonrpc")), ids=lambda path: path.stem)
def test_format_1_still_gives_its_answers(path, remote):
    with np.load(FORMAT_1 / "answers.npz") as answers:
        expected = {key: answers[key] for key in answers if key.startswith(f"{path.stem}.")}
    got = arrays_in(remote.load(path)(expected.pop(f"{path.stem}.x")))
    for y, answer in zip(got, expected.values(), strict=True):
        assert (y.dtype, y.shape) == (answer.dtype, answer.shape)
        np.testing.assert_allclose(y * 1.0, answer * 1.0, rtol=1e-4, atol=1e-5)


def test_the_kept_files_have_every_layer_and_operator():
    parts = [x for p in FORMAT_1.glob("*.neonrpc") for x in model_file.read_model(p).model.layers]
    assert set(map(type, parts)) == set(get_args(layers.Layer))
    nodes = [each for part in parts for each in getattr(part, "nodes", ())]
    assert {type(each.operator) for each in nodes} == set(get_args(Operator))


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_gives_what_its_layer_does(kind, tmp_path):
    (layer, x), device = KINDS[kind], neonrpc.local(1)
    layer.save(str(tmp_path / "model"))
    np.testing.assert_equal(device.load(str(tmp_path / "model"))(x), device.load(layer)(x))


def test_a_graph_keeps_its_names_and_state_and_needs_no_onnx(tmp_path):
    nodes = [node("Add", ["a", "total"], ["next"]), node("Mul", ["next", "b"], ["y"])]
    model = make_model(nodes, {"a": [2], "b": [2], "total": [2]}, outputs=["y", "next"])
    neonrpc.Graph.from_onnx(model, state={"total": "next"}).save(tmp_path / "sum.neonrpc")
    program = """
import sys
sys.modules["onnx"] = None
import neonrpc
for device in neonrpc.local(1), neonrpc.connect(sys.argv[1]):
    with device.load("sum.neonrpc").stream({"total": [1, 1]}) as stream:
        assert stream.step({"a": [1, 2], "b": [3, 3]})["y"].tolist() == [6, 9]
        assert stream.state["total"].tolist() == [2, 3]
assert not [name for name in sys.modules if "inference" in name]
"""
    with Server() as server:  # a shared one may have no room left for another name
        subprocess.run([sys.executable, "-c", program, server.address], cwd=tmp_path, check=True)
        assert server.metric("model_requests_total", model="sum") == 1
    assert "'sum'" in repr(neonrpc.local(1).load(tmp_path / "sum.neonrpc"))


def test_the_files_precision_holds_unless_another_is_given(tmp_path, random, server):
    layer, x, device = neonrpc.Dense(random(128, 128)), random(2, 128), neonrpc.local(1)
    layer.save(path := tmp_path / "a.neonrpc", precision="Int8")
    narrow, whole = device.load(layer, precision="int8")(x), device.load(layer)(x)
    assert not np.array_equal(narrow, whole)
    np.testing.assert_array_equal(device.load(path)(x), narrow)
    np.testing.assert_array_equal(device.load(path, precision="float32")(x), whole)

    async def awaited():
        async with neonrpc.aio.connect(server.address) as remote:
            return await (await remote.load(path))(x)

    np.testing.assert_array_equal(asyncio.run(awaited()), narrow)


def test_tied_weights_are_written_once(tmp_path, random, remote):
    weight, x = random(64, 64, scale=0.1), random(64)
    chain = neonrpc.Sequential(*(neonrpc.Dense(weight) for _ in range(10)))
    chain.save(path := tmp_path / "tied.neonrpc")
    assert path.stat().st_size < 1.2 * weight.nbytes
    np.testing.assert_array_equal(remote.load(path)(x), neonrpc.local(1).load(chain)(x))


def test_open_shapes_are_refused_before_anything_is_written(tmp_path):
    graph = neonrpc.Graph.from_onnx(make_model([node("Relu", ["x"], ["y"])], {"x": ["n", 3]}))
    with pytest.raises(neonrpc.InvalidArgument, match=r"shapes=\{'x'"):
        graph.save(tmp_path / "open.neonrpc")
    assert os.listdir(tmp_path) == []


def test_every_cut_is_called_one(file):
    whole = file.read_bytes()
    assert all("is cut short" in refusal(file, whole[:end]) for end in range(len(whole)))


def test_every_damaged_byte_is_found(file, random):
    whole = file.read_bytes()
    for at in range(len(whole)):
        data = bytearray(whole)
        data[at] ^= 1 << random.between(0, 7)
        assert "damaged" in refusal(file, data)
    assert "is damaged" in refusal(file, whole + b"\n")


def test_a_newer_format_is_called_one(file):
    message = refusal(file, framed(b"anything", version=2))
    assert "format 2, which is newer" in message
    assert "damaged" not in message
    assert "field 99, which this release" in refusal(file, framed(b"\x98\x06\x01"))


def test_what_is_no_saved_model(file, tmp_path):
    onnx = make_model([node("Relu", ["x"], ["y"])], {"x": [3]}).SerializeToString()
    assert "neonrpc pack" in refusal(file, onnx)
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("absent", "No such file"), ("pipe", "not a file"), ("", "directory")):
        with pytest.raises(neonrpc.InvalidArgument, match=cause):
            neonrpc.local(1).load(tmp_path / name)


def test_a_file_with_good_checksums_is_still_not_trusted(file, random):
    def described(*parts, lanes=0):
        return framed(Writer(0).write(SAVED_MODEL, SavedModel(layers.Model(parts, lanes))))

    # Another client's weight, of which the file has only the digest.
    weight = random(8, 8)
    borrowed = layers.Dense(stand_in(weight.dtype, weight.shape, digest_of(weight)))
    assert "a weight that it lacks" in refusal(file, described(borrowed))
    vast = layers.Dense(stand_in(weight.dtype, (1 << 20, 1 << 20)))
    assert "do not add up" in refusal(file, described(vast))
    assert "must have layers" in refusal(file, described())
    assert "no lanes" in refusal(file, described(layers.Softmax(), lanes=2))


def test_a_write_that_fails_leaves_the_old_file(file, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = file.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space left.*{file.name}"):
        neonrpc.Softmax().save(file)
    assert file.read_bytes() == before
    assert os.listdir(file.parent) == [file.name]


def test_saving_again_keeps_the_mode_and_a_link(file, tmp_path, monkeypatch):
    (tmp_path / "plain").touch()
    assert file.stat().st_mode == (tmp_path / "plain").stat().st_mode
    file.chmod(0o640)
    (link := tmp_path / "latest.neonrpc").symlink_to(file)
    monkeypatch.setenv("HOME", str(tmp_path))
    neonrpc.Softmax().save("~/latest.neonrpc")
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == 0o640
    assert neonrpc.local(1).load(file)([0, 0]).tolist() == [0.5, 0.5]
