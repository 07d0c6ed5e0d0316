"""`run`, `check` and `profile` with pictures, and the answers that they print and draw."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from neonrpc._cli import main
from neonrpc._cli.answers import Answer
from neonrpc._cli.drawing import draw_boxes
from onnx_models import make_model, node, port, square_finder, squares

RED, BLUE = (64, 128, 128, 192), (192, 0, 256, 64)
SCENE = squares(192, 256, RED, BLUE)
FINDER = ("finder.onnx", "--bgr", "--head", "yolox")
FOUND = [["class 0", *map(str, RED)], ["class 1", *map(str, BLUE)]]
ORIENTATION = 0x0112


def save(model, name="m.onnx"):
    Path(name).write_bytes(model.SerializeToString())
    return name


def echo(given):
    """A model whose output is its input."""
    model = make_model([node("Identity", ["x"], ["y"])], {"x": given})
    model.graph.output[0].CopyFrom(port("y", given))
    return save(model)


def boxes_in(output):
    rows = [line.rsplit(None, 5) for line in output.splitlines()[1:]]
    return [[label, *sides] for label, _, *sides in rows]


@pytest.fixture(autouse=True)
def files(run):
    save(square_finder(128, 2), "finder.onnx")
    Image.fromarray(SCENE).save("a.jpg")
    Image.fromarray(SCENE).save("a.png")


@pytest.fixture
def fed(run):
    def tensor(given, *arguments):
        status, output = run("run", echo(given), *arguments, "-o", "y.npz")
        assert status == 0, output
        with np.load("y.npz") as results:
            return results["y"]

    return tensor


def test_photographs_as_people_have_them(run):
    image, exif = Image.fromarray(SCENE), Image.Exif()
    exif[ORIENTATION] = 6
    for name in ("phone.JPG", "phone.png"):
        image.transpose(Image.Transpose.ROTATE_90).save(name, exif=exif)
    image.save("progressive.jpeg", progressive=True)
    image.convert("RGBA").save("alpha.png")
    image.quantize().save("palette.png")
    np.save("pixels.npy", SCENE)
    for name in Path().glob("*.[jJpn]*"):
        status, output = run("run", *FINDER, f"images={name}")
        assert (status, boxes_in(output)) == (0, FOUND), name


@pytest.mark.parametrize(
    ("fit", "size", "red"),
    [
        ("letterbox", (128, 256), (64, 64, 128, 128)),
        ("stretch", (128, 256), (64, 32, 128, 64)),
        ("crop", (256, 384), (128, 64, 192, 128)),
    ],
)
def test_boxes_are_in_the_pictures_own_pixels(run, fit, size, red):
    Image.fromarray(squares(*size, red, (0, 0, 0, 0))).save("b.png")
    output = run("run", *FINDER, "b.png", "--fit", fit)[1]
    assert boxes_in(output) == [["class 0", *map(str, red)]]


def test_a_cameras_frames_are_decoded_on_the_board(run):
    luma, colours = np.full((192, 256), 16, np.uint8), np.full((96, 128, 2), 128, np.uint8)
    luma[128:, 64:128], colours[64:, 32:64] = 81, (90, 240)  # red
    frame = np.concatenate([luma, colours.reshape(96, 256)])
    np.save("one.npy", frame)
    np.save("three.npy", [frame, np.full_like(frame, 128), frame])
    output = run("run", *FINDER, "one.npy", "--decode", "NV12", "--draw", "b.png")[1]
    assert boxes_in(output) == FOUND[:1]
    assert np.asarray(Image.open("b.png"))[170, 100] == pytest.approx([255, 0, 0], abs=2)
    output = run("run", *FINDER, "three.npy", "--decode", "nv12")[1]
    assert [line.split()[-1] for line in output.splitlines()] == ["frame", "0", "2"]


@pytest.mark.parametrize("shape", [[1, 3, 6, 8], [1, 6, 8, 3], [3, 6, 8], ["n", 3, "h", "w"]])
def test_mean_and_std_are_in_rgb_whatever_the_models_order(fed, random, shape):
    Image.fromarray(pixels := random.bytes(6, 8, 3)).save("b.png")
    y = fed(shape, "b.png", "--bgr", "--mean", "[10, 20, 30]", "--std=2,4,8")
    expected = ((pixels - np.float32([10, 20, 30])) / [2, 4, 8])[..., ::-1]
    expected = expected if shape[-1] == 3 else expected.transpose(2, 0, 1)
    np.testing.assert_allclose(y.squeeze(), expected, atol=1e-5)


def test_each_kind_of_input_gets_its_pixels(fed, random):
    Image.fromarray(pixels := random.bytes(6, 8, 3)).save("b.png")
    Image.fromarray(pixels[..., 0]).save("grey.png")
    Image.fromarray(rgba := random.bytes(6, 8, 4)).save("rgba.png")
    np.testing.assert_array_equal(fed(pixels[None], "b.png"), pixels[None], strict=True)
    halves = np.float16(pixels[None] / 256)
    np.testing.assert_array_equal(fed(halves, "b.png", "--std", "256"), halves, strict=True)
    assert (fed([1, 1, 6, 8], "grey.png") == pixels[..., 0]).all()
    assert (fed([1, 3, 6, 8], "grey.png") == pixels[..., 0]).all()
    assert (fed([6, 8, 3], "rgba.png") == rgba[..., :3]).all()
    assert (fed([6, 8, 4], "rgba.png") == rgba).all()
    assert (fed([1, 1, 192, 256], "a.jpg") == np.asarray(Image.open("a.jpg").convert("L"))).all()


def test_a_picture_beside_another_input(run):
    nodes = [node("Mul", ["x", "gain"], ["y"])]
    save(make_model(nodes, {"x": [1, 96, 128, 3], "gain": [1]}))
    np.save("gain.npy", [2])
    assert run("run", "m.onnx", "gain=gain.npy", "x=a.png", "-o", "y.npz")[0] == 0
    with np.load("y.npz") as results:
        assert (results["y"] == 2.0 * SCENE[::2, ::2]).all()
    assert run("check", "m.onnx", "x=a.png")[0] == 0


def test_a_picture_is_written_on_the_scale_that_it_was_read(run):
    flags = ("--bgr", "--mean", "10,20,30", "--std", "50,60,70")
    assert run("run", echo([1, 3, 192, 256]), "a.png", *flags, "-o", "b.png")[0] == 0
    assert (np.asarray(Image.open("b.png")) == SCENE).all()
    save(make_model([node("ReduceMax", ["x"], ["y"], axes=[1])], {"x": [1, 3, 192, 256]}))
    assert run("run", "m.onnx", "a.png", "--std", "255", "--output", "mask.png")[0] == 0
    assert (np.asarray(Image.open("mask.png")) == SCENE.max(2)).all()
    status, output = run("run", "m.onnx", "a.png", "-o", "mask.png")
    assert (status, "runs from 0 to 250" in output) == (2, True)


@pytest.mark.parametrize(
    "text",
    [
        b"r\xc3\xb6d\ngreen\nsky blue",
        b"\xef\xbb\xbfr\xc3\xb6d\r\ngreen \r\nsky blue\r\n\r\n \r\n",
        b"r\xc3\xb6d\r\rsky blue\r",
    ],
)
def test_labels_as_people_save_them(run, text):
    save(make_model([node("GlobalMaxPool", ["x"], ["y"])], {"x": [1, 3, 192, 256]}))
    Path("labels.txt").write_bytes(text)
    assert run("run", "m.onnx", "a.png", "--std=250", "--labels=labels.txt", "--score=0.5") == (
        0,
        "label     score\nr\xf6d       1.000\nsky blue  0.800\n",
    )


def test_labels_stay_text(run):
    Path("labels.txt").write_text("\x1b[2J{0}%s\n$a^$\x0b<b>\n")
    status, output = run("run", *FINDER, "a.jpg", "--labels", "labels.txt", "--draw", "b.jpg")
    assert (status, [row[0] for row in boxes_in(output)]) == (0, [r"\x1b[2J{0}%s", r"$a^$\x0b<b>"])

    def drawn(label):
        return draw_boxes(SCENE, [Answer(label, 1, 0, RED)]).tobytes()

    assert drawn("a\nb") == drawn(r"a\nb")
    # No font has these, and each must still be told from the other.
    assert len({drawn("\U00013000"), drawn("\U00013001"), drawn("\xe9"), drawn("\xe8")}) == 4


def test_boxes_are_drawn_on_the_upright_picture(run):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    Image.fromarray(SCENE).transpose(Image.Transpose.ROTATE_90).save("phone.jpg", exif=exif)
    assert run("run", *FINDER, "phone.jpg", "--score=0.85", "--draw=b.png", "-o", "y.npz")[0] == 0
    changed = abs(np.int16(Image.open("b.png")) - SCENE).max(2) > 100
    assert changed[140:190, 65].all()
    assert not changed[140:185, 70:120].any()
    assert not changed[5:60, 196:250].any()
    with np.load("y.npz") as results:
        assert results["boxes"][:, :4].tolist() == [pytest.approx(RED, abs=0.01)]
    assert run("run", *FINDER, "a.jpg", "--score=1") == (0, "nothing scores more than 1\n")


def test_a_jpeg_that_is_cut_short_or_is_not_one_is_refused_by_name(run):
    whole = Path("a.jpg").read_bytes()
    Image.fromarray(SCENE).save(png := io.BytesIO(), "PNG")
    for content, cause in [
        *((whole[:length], "cut short") for length in (3, 100, len(whole) // 2, len(whole) - 1)),
        (png.getvalue(), "it is a PNG"),
        (b"", "it is empty"),
    ]:
        Path("bad.jpg").write_bytes(content)
        status, output = run("run", *FINDER, "bad.jpg")
        assert (status, "cannot read bad.jpg" in output, cause in output) == (2, True, True)


def test_check_and_profile_take_the_same_files_and_flags(run):
    status, output = run("check", *FINDER, "a.jpg")
    assert (status, "class 1" in output, "is right on this board" in output) == (0, True, True)
    status, output = run("profile", *FINDER, "--input", "a.jpg", "--seconds=0.02", "--json")
    (row,) = json.loads(output)["measurements"]
    assert row["shapes"] == f"{Path('a.jpg').stat().st_size} -> 2x6"
    steps = {step["node"]: (step["operator"], step["shapes"]) for step in row["steps"]}
    assert steps["pool"] == ("Pool", "1x3x128x128 -> 1x3x4x4")
    totals = {each["operator"]: each for each in row["operators"]}
    assert {"Pool", "Conv", "decode", "detections"} <= totals.keys()
    assert sum(each["share"] for each in totals.values()) == pytest.approx(1)
    assert sum(each["steps"] for each in totals.values()) == len(row["steps"])


@pytest.mark.parametrize("flags", [[], ["--decode=jpeg"], ["--decode=i420"], ["--decode=yuyv"]])
def test_check_and_profile_make_up_a_picture(run, flags):
    status, output = run("check", *FINDER, *flags)
    assert (status, "of random data" in output) == (0, True), output
    status, output = run("profile", *FINDER, *flags, "--seconds=0.01")
    assert (status, "totals by operator" in output, "1x3x4x4" in output) == (0, True, True)


@pytest.mark.parametrize(
    "command",
    [
        ["run", *FINDER, "a.jpg"],
        ["check", *FINDER, "a.jpg"],
        ["profile", *FINDER, "a.jpg", "--seconds=0.01"],
        ["bench", "exp", "--sizes=8", "--seconds=0.01"],
        ["info"],
    ],
    ids=lambda command: command[0],
)
def test_local_needs_no_server(command, capsys):
    assert main([command[0], "local", *command[1:]]) == 0
    output = capsys.readouterr().out
    assert boxes_in(output) == FOUND if command[0] == "run" else "back end" in output


def test_a_mean_and_std_for_another_scale_are_pointed_out(run):
    output = run("run", *FINDER, "a.png", "--mean", "0.4,0.6,0.2", "--std", "0.2")[1]
    assert "give --mean 102,153,51 --std 51\n" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*FINDER, "a.jpg", "--labels=three.txt"], "three.txt has 3 lines, but the model has 2"),
        ([*FINDER, "a.jpg", "--labels=latin.txt"], "line 2 of latin.txt is not UTF-8"),
        ([*FINDER, "a.jpg", "--labels=wide.txt"], "wide.txt is not UTF-8"),
        ([*FINDER, "a.jpg", "--score=25"], "--score is 25"),
        ([*FINDER, "a.jpg", "--std=0"], "--std is '0'"),
        ([*FINDER, "a.jpg", "--mean=1,2"], "three as R,G,B"),
        ([*FINDER, "a.jpg", "--fit=pad"], "one of stretch, letterbox, corner, crop"),
        ([*FINDER, "a.jpg", "--decode=nv12"], "takes a .npy file"),
        ([*FINDER, "a.jpg", "-o", "b.png"], "use --draw"),
        ([*FINDER, "a.jpg", "--draw=b.txt"], "cannot write b.txt"),
        ([*FINDER, "none.jpg"], "cannot read none.jpg: No such file"),
        ([*FINDER, "floats.npy"], "--bgr is for 8-bit pixels, which floats.npy is not"),
        (["finder.onnx", "a.jpg", "--labels=three.txt"], "for a detector, give --head"),
        (["rows.onnx", "rows.npy", "--head=yolov8"], "as 96 classes, and finds scores above 1"),
        (["finder.onnx", "a.jpg", "--draw=b.png"], "--draw needs boxes"),
        (["finder.onnx", "a.jpg", "--score=0.5"], "--score needs --head"),
        ([*FINDER, "a.jpg", "--output=rows", "--output=cells"], "--head takes one output"),
        (["m.onnx", "a.png", "--fit=crop"], "--shape x=1x3xNxN"),
        (["exp", "floats.npy", "--bgr"], "--bgr is for a model, not a kernel"),
    ],
)
def test_a_mistake_is_named(run, arguments, message):
    echo([1, 3, "h", "w"])
    save(make_model([node("Abs", ["x"], ["y"])], {"x": [1, 100, 7]}), "rows.onnx")
    np.save("rows.npy", np.tile([40, 40, 20, 20, 1, 1, 0], (1, 100, 1)))
    np.save("floats.npy", np.zeros((1, 3, 128, 128)))
    Path("three.txt").write_text("background\nred\nblue\n")
    Path("latin.txt").write_bytes("red\nbl\xe5\n".encode("latin-1"))
    Path("wide.txt").write_bytes("red\nblue".encode("utf-16-le"))
    status, output = run("run", *arguments)
    assert (status, message in output) == (2, True), output
