"""`pack`, and `run` and `profile` with saved files and with a server's models."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from onnx import helper
from PIL import Image

import neonrpc
from neonrpc._cli import main
from onnx_models import low_pass, make_model, node, square_finder, squares
from servers import Server

SCENE = squares(192, 256, (64, 128, 128, 192), (192, 0, 256, 64))
FINDER = ("finder.onnx", "--bgr", "--head=yolox")
BOXES = (
    "label  score  left  top  right  bottom\n"
    "red    0.980    64  128    128     192\n"
    "blue   0.784   192    0    256      64\n"
)
SCALED = ("--bgr", "--mean=10,20,30", "--std=50,60,70")
TONE = np.float32(0.5 * np.sin(np.arange(1500) / 9) * np.hanning(1500))  # under 300 Hz
ONNX_FILES = {
    "finder": square_finder(128, 2),
    "echo": make_model([node("Abs", ["x"], ["y"])], {"x": [1, 3, 12, 16]}),
    "copy": make_model([node("Identity", ["x"], ["y"])], {"x": [1, 3, 192, 256]}),
    "grey": make_model([node("Neg", ["x"], ["y"])], {"x": [1, 1, 12, 16]}),
    "colours": make_model([node("GlobalMaxPool", ["x"], ["y"])], {"x": [1, 3, 192, 256]}),
    "open": make_model([node("Neg", ["x"], ["y"])], {"x": [1, 3, "h", "w"]}),
    "samples": make_model([node("Neg", ["x"], ["y"])], {"x": [1, 160]}),
    "pair": make_model(
        [node("Add", ["a", "b"], ["sum"]), node("Sub", ["a", "b"], ["less"])],
        {"a": [2], "b": [2]},
        {},
        ["sum", "less"],
    ),
    "low_pass": low_pass(),
}
helper.set_model_props(ONNX_FILES["samples"], {"sample_rate": "8000"})


def spectral(*middle):
    transform = {"size": 512, "hop": 128, "window": "sqrt_hann"}
    return neonrpc.Sequential(neonrpc.STFT(**transform), *middle, neonrpc.ISTFT(**transform))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A server, and the folder that it serves."""
    folder = tmp_path_factory.mktemp("models")
    for name, model in ONNX_FILES.items():
        onnx.save(model, folder / f"{name}.onnx")
    for name, (source, *flags) in {
        "yolo.v8": FINDER,
        "best": ("colours.onnx", "--std=250", "--head=classes"),
        "cropped": ("echo.onnx", "--fit=crop", *SCALED),
        "scaled": ("copy.onnx", *SCALED),
        "bare": ("finder.onnx",),
        "samples": ("samples.onnx",),
        "pair": ("pair.onnx",),
        "exp": ("samples.onnx",),
    }.items():
        assert main(["pack", str(folder / source), *flags, "-o", str(folder / name)]) == 0
    caches = {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")}
    graph = neonrpc.Graph.from_onnx(ONNX_FILES["low_pass"], state=caches)
    four_frames = make_model([node("Identity", ["x"], ["y"])], {"x": [4, 257, 2]})
    for name, layer in {
        "denoiser": spectral(neonrpc.Reshape((1, 257, 1, 2)), graph, neonrpc.Reshape((1, 257, 2))),
        "fours": spectral(neonrpc.Graph.from_onnx(four_frames)),
        "there_and_back": spectral(),
        "mel": neonrpc.LogMel(4, rate=8000),
        "larger": neonrpc.Sequential(neonrpc.Dense(np.eye(2)), neonrpc.TopK(1)),
    }.items():
        layer.save(folder / f"{name}.neonrpc")
    with Server("--models", folder) as server:
        yield server, folder


@pytest.fixture
def cli(served, tmp_path, monkeypatch, capsys):
    server, folder = served
    monkeypatch.chdir(tmp_path)
    Path("models").symlink_to(folder)
    for name, model in ONNX_FILES.items():
        onnx.save(model, f"{name}.onnx")
    Image.fromarray(SCENE).save("a.jpg")
    Image.fromarray(SCENE).save("a.png")
    Path("two.txt").write_text("red\nblue\n")
    Path("three.txt").write_text("red\ngreen\nblue\n")
    soundfile.write("a.wav", TONE, 16000, "FLOAT")
    np.save("two.npy", [3, 5])
    capsys.readouterr()

    def command(name, *arguments):
        status = main([name, *([] if name == "pack" else [server.address]), *arguments])
        return status, "".join(capsys.readouterr())

    return command


@pytest.fixture(params=["models/{}.neonrpc", "{}"], ids=["saved", "named"])
def model(request):
    return request.param.format


def results(cli, *arguments):
    status, output = cli("run", *arguments, "-o", "y.npz")
    assert status == 0, output
    with np.load("y.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize(
    "arguments",
    [
        [*FINDER, "--score=0.9"],
        ["colours.onnx", "--head=classes"],
        ["echo.onnx", "--fit=crop", *SCALED],
        ["echo.onnx", "--fit=letterbox"],
        ["grey.onnx", "--std=255"],
        ["open.onnx", "--shape=x=1x3x8x8", "--fit=corner"],
    ],
    ids=" ".join,
)
def test_a_packed_file_gives_what_run_does_for_any_picture(cli, arguments):
    assert cli("pack", *arguments, "-o", "m.neonrpc")[0] == 0
    Image.fromarray(SCENE[:, 51:134]).save("tall.jpg")
    for picture in ("a.jpg", "tall.jpg", "a.png"):
        expected, found = results(cli, *arguments, picture), results(cli, "m.neonrpc", picture)
        for own, other in zip(found.values(), expected.values(), strict=True):
            np.testing.assert_array_equal(own, other, strict=True)


@pytest.mark.parametrize(("size", "covering"), [((40, 23), (28, 16)), ((9, 50), (12, 67))])
def test_a_saved_crop_covers_each_picture_as_pillow_does(cli, random, size, covering):
    (image := Image.fromarray(random.bytes(*size, 3))).save("b.png")
    top, left = round((covering[0] - 12) / 2), round((covering[1] - 16) / 2)
    scaled = np.asarray(image.resize(covering[::-1], Image.Resampling.BILINEAR))
    cli("pack", "echo.onnx", "--fit=crop", "-o", "m")
    found = results(cli, "m.neonrpc", "b.png")["y"][0].transpose(1, 2, 0)
    np.testing.assert_array_equal(found, scaled[top : top + 12, left : left + 16])


def test_pack_says_what_it_wrote(cli):
    status, output = cli("pack", *FINDER, "--precision=int8", "-o", "m.neonrpc")
    assert (status, "KiB, precision int8" in output, "a JPEG's bytes" in output) == (0, True, True)
    assert neonrpc.local().load("m.neonrpc")(Path("a.jpg").read_bytes())[:, 5].tolist() == [0, 1]
    advice = cli("pack", "low_pass.onnx", "-o", "m")[1].partition(" add ")[2]
    lines = cli("pack", "low_pass.onnx", *advice.split(), "-o", "m")[1].splitlines()
    assert lines[1:4] == [
        "  input   mix (1, 257, 1, 2)",
        "  output  enh (1, 257, 1, 2)",
        "  state   conv_cache (1, 4) from conv_cache_out",
    ]


def test_a_cameras_frames_go_to_a_packed_file(cli, random):
    np.save("frames.npy", random.bytes(2, 30, 24))
    cli("pack", "echo.onnx", "--decode=nv12", "-o", "m")
    expected = results(cli, "echo.onnx", "frames.npy", "--decode=nv12")["y"]
    np.testing.assert_array_equal(results(cli, "m.neonrpc", "frames.npy")["y"], expected)
    assert "takes a .npy file of nv12 frames" in cli("run", "m.neonrpc", "a.jpg")[1]


@pytest.mark.parametrize(
    ("flag", "written"),
    [
        ("-om", "m.neonrpc"),
        ("-oyolo.v8", "yolo.v8.neonrpc"),
        ("-o.", "pair.neonrpc"),
        ("--output=M.NEONRPC", "M.NEONRPC"),
    ],
)
def test_pack_writes_a_file_that_a_server_would_read(cli, flag, written):
    before = set(Path().iterdir())
    assert cli("pack", "pair.onnx", flag)[1].startswith(f"{written}: ")
    assert set(Path().iterdir()) - before == {Path(written)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pair.onnx", "-o", "./pair.onnx"], "is the ONNX file itself"),
        (["pair.onnx", "-o", "link"], "is the ONNX file itself"),
        (["pair.onnx", "-o", "echo.onnx"], "give -o echo.neonrpc"),
        (["pair.onnx", "-o", "absent/"], "its folder does not exist"),
        (["pair.onnx", "-o", ".neonrpc"], "a server passes over"),
        (["pair.onnx"], "-o pair.neonrpc"),
        (["open.onnx", "--bgr", "-o", "old"], "--shape x=1x3xNxN"),
        (["samples.onnx", "--bgr", "-o", "old"], "--bgr is for a picture"),
        (["pair.onnx", "--bgr", "-o", "old"], "has one input"),
        (["colours.onnx", "--head=classes", "--score=0.5", "-o", "old"], "give --score to `run`"),
        (["models/pair.neonrpc", "-o", "old"], "is a saved model"),
    ],
)
def test_pack_names_a_mistake_and_loses_nothing(cli, arguments, message):
    Path("old.neonrpc").write_text("old")
    Path("link.neonrpc").symlink_to("pair.onnx")

    def contents():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    before, (status, output) = contents(), cli("pack", *arguments)
    assert (status, message in output, contents() == before) == (2, True, True), output


def test_answers_are_printed_and_drawn(cli, model):
    expected = cli("run", *FINDER, "a.jpg", "--labels=two.txt", "--draw=b.png")
    assert "red " in expected[1]
    for picture in ("a.jpg", "x=a.jpg", "images=a.jpg"):
        assert cli("run", model("yolo.v8"), picture, "--labels=two.txt", "--draw=c.png") == expected
    assert Path("b.png").read_bytes() == Path("c.png").read_bytes()
    output = cli("run", model("best"), "a.jpg", "--labels=three.txt", "--score=0.6")[1]
    assert [line.split()[0] for line in output.splitlines()] == ["label", "red", "blue"]
    found = results(cli, model("cropped"), "a.jpg")["y"]
    assert (found == results(cli, "echo.onnx", "a.jpg", "--fit=crop", *SCALED)["y"]).all()


def test_a_saved_file_takes_the_flags_that_it_has_left_open(cli):
    assert cli("run", "models/bare.neonrpc", *FINDER[1:], "a.png", "--labels=two.txt") == (0, BOXES)
    output = cli("run", "models/yolo.v8.neonrpc", "a.png", "--labels=two.txt", "--score=0.9")[1]
    assert output.splitlines() == BOXES.splitlines()[:2]
    output = cli(
        "profile", "models/bare.neonrpc", "--precision=int8", "--seconds=0.01", "--lanes=2"
    )[1]
    assert "int8 changed no weight" in output
    assert cli("run", "models/scaled.neonrpc", "a.png", "-o", "b.png")[0] == 0
    assert (np.asarray(Image.open("b.png")) == SCENE).all()


@pytest.mark.parametrize("name", ["denoiser", "fours", "there_and_back"])
def test_a_recording_comes_back_as_long_and_aligned(cli, model, name):
    assert cli("run", model(name), "a.wav", "-o", "b.wav")[0] == 0
    result, rate = soundfile.read("b.wav", dtype="float32")
    assert rate == 16000
    np.testing.assert_allclose(result, TONE, atol=1e-4)
    np.testing.assert_array_equal(results(cli, model(name), "a.wav")["y"], result, strict=True)


def test_features_are_those_of_one_call(cli, model):
    soundfile.write("b.wav", TONE[:1440], 8000, "FLOAT")
    expected, _ = neonrpc.local().load("models/mel.neonrpc")(TONE[:1440])
    np.testing.assert_allclose(results(cli, model("mel"), "b.wav")["y"], expected, atol=1e-3)


def test_arrays_go_by_name_and_in_time(cli, model):
    np.save("ones.npy", np.ones((3, 2)))
    np.save("rows.npy", rows := np.arange(6).reshape(3, 2))
    found = results(cli, model("pair"), "b=ones.npy", "a=rows.npy", "--output=less")
    assert {name: y.tolist() for name, y in found.items()} == {"less": (rows - 1).tolist()}
    assert results(cli, model("larger"), "two.npy")["indices"].tolist() == [1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["yolo.v8", "a.jpg", "--labels=three.txt"], "has 3 lines, but the model has 2 classes"),
        (["best", "a.jpg", "--labels=two.txt"], "has 2 lines, but the model has 3 classes"),
        (["larger", "two.npy", "--labels=three.txt"], "has 3 lines, but the model has 2 classes"),
        (["yolo.v8", "a.jpg", "--std=255"], "--std was fixed when 'yolo.v8' was saved"),
        (["yolo.v8", "a.jpg", "--head=yolov5"], "--head yolox was fixed"),
        (["pair", "two.npy", "two.npy", "--shape=a=2"], "--shape was fixed"),
        (["pair", "two.npy", "two.npy", "--output=c"], "one of 'sum', 'less'"),
        (["mel", "a.wav"], "has 16000 samples a second, but the model takes 8000"),
        (["samples", "a.wav"], "has 16000 samples a second, but the model takes 8000"),
        (["mel", "a.jpg"], "'mel' takes a WAV file"),
        (["yolo.v8", "a.wav"], "which a.wav is not"),
        (["denoiser", "a.wav", "--labels=two.txt"], "ends in Detections or TopK"),
    ],
)
def test_a_mistake_is_named(cli, model, arguments, message):
    status, output = cli("run", model(arguments[0]), *arguments[1:])
    assert (status, message in output) == (2, True), output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "yolo.v8", "a.png"], "'yolo.v8' takes a JPEG, which a.png is not"),
        (["run", "yolo.v8", "a.jpg", "--precision=int8"], "--precision float32 was fixed"),
        (["run", "yolo.v8", "a.jpg", "--score=0.1"], "--score 0.25 was fixed"),
        (["run", "scaled", "a.jpg", "-o", "b.png"], "cannot be undone here"),
        (["run", "bare", "a.jpg", "--head=yolox"], "pack it with --head"),
        (["run", "yolo.v9", "a.jpg"], "no file 'yolo.v9', and the device has no model named"),
        (["run", "yolo.v8.neonrpc", "a.jpg"], "by its name alone, as in 'yolo.v8'"),
        (["run", "absent.onnx", "a.jpg"], "absent.onnx cannot be read"),
        (["run", "finder", "a.jpg"], "for the file, write finder.onnx"),
        (["run", "sigmod", "1", "--axis=0"], "did you mean sigmoid?"),
        (["run", "exp", "a.wav"], "'exp' is a kernel, which hides the server's model"),
        (["run", "short.bin", "a.jpg"], "short.bin is cut short"),
        (["profile", "pair", "--lanes=2"], "--lanes needs the model's file"),
        (["profile", "yolo"], "it has 'bare', 'best'"),
        (["check", "yolo.v8"], "check needs the ONNX file"),
        (["check", "models/pair.neonrpc"], "check needs the ONNX file"),
    ],
)
def test_what_a_name_cannot_mean_or_do_is_said(cli, arguments, message):
    Path("short.bin").write_bytes(Path("models/pair.neonrpc").read_bytes()[:-1])
    status, output = cli(*arguments)
    assert (status, message in output) == (2, True), output


def test_a_kernel_keeps_its_name(cli):
    assert cli("run", "exp", "0") == (0, "1.\n")
    assert "exp: 1x160 -> 1x160" in cli("profile", "exp", "--seconds=0.01")[1]
    assert "models: bare, best, cropped, " in cli("info")[1]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("denoiser", "128 -> 128"),
        ("pair", "2, 2 -> 2, 2"),
        ("best", "-> 3, 3"),
        ("mel", "80 -> 1x4"),
    ],
)
def test_profile_makes_up_an_input(cli, model, name, shapes):
    status, output = cli("profile", model(name), "--seconds=0.01", "--json")
    (row,) = json.loads(output)["measurements"]
    assert (status, row["name"]) == (0, name)
    assert row["shapes"].endswith(shapes)


def test_profile_shows_that_decoding_starts_from_the_file(cli, model):
    output = cli("profile", model("yolo.v8"), "a.jpg", "--seconds=0.01", "--json")[1]
    steps = {step["node"]: step for step in json.loads(output)["measurements"][0]["steps"]}
    assert steps["decode"]["shapes"] == f"{Path('a.jpg').stat().st_size} -> 1x96x128x3"


def test_a_name_uploads_nothing(cli, monkeypatch):
    monkeypatch.delattr("neonrpc._remote.transport.RemoteTransport.load")
    assert cli("run", "yolo.v8", "a.jpg", "--labels=two.txt")[0] == 0
    assert cli("profile", "denoiser", "--seconds=0.01")[0] == 0


def test_local_has_the_models_of_its_folder(cli, monkeypatch, capsys):
    monkeypatch.setenv("NEONRPC_MODELS", "models")
    assert main(["run", "local", "yolo.v8", "a.png", "--labels=two.txt"]) == 0
    assert capsys.readouterr().out == BOXES


def test_the_thin_client_packs_with_onnx_alone_and_runs_with_nothing(cli, served):
    def without(modules, *arguments):
        code = (
            f"import sys; sys.modules.update(dict.fromkeys({modules})); "
            "from neonrpc._cli import main; sys.exit(main())"
        )
        return subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)

    absent = ["neonrpc_server", "onnxruntime", "PIL", "soundfile"]
    without(absent, "pack", *FINDER, "-o", "m.neonrpc")
    output = without([*absent, "onnx"], "run", served[0].address, "m.neonrpc", "a.jpg")
    assert output == cli("run", *FINDER, "a.jpg")[1]


def test_covers_needs_a_size():
    layer = neonrpc.Interpolate(scale=2)
    layer._parts = (replace(layer._parts[0], covers=True),)
    with pytest.raises(neonrpc.InvalidArgument, match="covers needs a size"):
        neonrpc.local().load(layer)
