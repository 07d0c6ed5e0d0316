import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import neonrpc
from neonrpc._bench.profile import Profile, most_lanes
from neonrpc._cli import main
from onnx_models import SILERO_FLAGS, detector, make_model, node, silero_path
from speech import vowels

SILERO = str(silero_path())
QUICK = ("--seconds", "0.05")
FIRST_FORMAT = Path(__file__).with_name("report_format_1.json")


@pytest.fixture
def faces(tmp_path, random):
    path = tmp_path / "my $faces$.onnx"
    path.write_bytes(detector(random).SerializeToString())
    return str(path)


def test_the_flags_that_it_shows_can_be_pasted(run):
    status, output = run("check", SILERO)
    flags = output.splitlines()[-1].replace("xN", "x576").replace("VALUE", "16000")
    assert status == 2
    assert sorted(shlex.split(flags)) == sorted(SILERO_FLAGS)
    status, output = run("check", SILERO, *SILERO_FLAGS[:4], "--shape", "state=2x1x128")
    assert (status, "add --state state=stateN\n" in output) == (0, True)


def test_run_streams_an_axis_of_time(run, remote):
    frames = vowels(16000, 300 * 576).reshape(300, 1, 576)
    graph = neonrpc.Graph.from_onnx(SILERO, constants={"sr": 16000}, state={"state": "stateN"})
    with remote.load(graph).stream() as stream:
        expected = stream.feed(frames)
    for saved, flags in ((frames, SILERO_FLAGS[2:]), (frames[:, 0].astype(">f8"), SILERO_FLAGS)):
        np.save("x.npy", saved)
        assert run("run", SILERO, "input=x.npy", *flags, "-o", "y.npz")[0] == 0
        with np.load("y.npz") as results:
            assert list(results) == ["output"]
            np.testing.assert_array_equal(results["output"], expected, strict=True)


def test_run_saves_each_output_by_name(run, remote, faces, random):
    np.save("x.npy", x := random(1, 3, 48, 64))
    assert run("run", faces, "x.npy", "-o", "y.npz")[0] == 0
    expected = remote.load(neonrpc.Graph.from_onnx(faces))({"image": x})
    with np.load("y.npz") as results:
        np.testing.assert_equal(dict(results), expected)


def test_profile_names_the_files_nodes(run, remote, faces):
    threads = f"1,{remote.info().threads}"
    status, output = run(
        "profile", faces, *QUICK, "--threads", threads, "--json", "--plot", "a.png"
    )
    first, _ = json.loads(output)["measurements"]
    assert status == 0
    assert 0 < first["p50"] <= first["p99"] <= first["worst"]
    assert {"stem", "depthwise + pointwise", "scores"} <= {step["node"] for step in first["steps"]}
    assert sum(step["share"] for step in first["steps"]) == pytest.approx(1)
    assert min(first["resident_bytes"], first["working_bytes"], first["round_trip"]) > 0
    with Image.open("a.png") as plot:
        assert plot.format == "PNG"
    run("profile", faces, *QUICK, "--plot", "a.svg")
    assert "my $faces$" in Path("a.svg").read_text()


@pytest.mark.parametrize("command", [["check"], ["profile", *QUICK]], ids=["check", "profile"])
@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_a_precision_that_changes_no_weight_is_pointed_out(run, faces, command, precision):
    status, output = run(*command, faces, "--precision", precision)
    assert (status, f"{precision} changed no weight" in output) == (0, True)
    assert "what it costs" not in output
    status, output = run(*command, SILERO, *SILERO_FLAGS, "--precision", precision)
    assert (status, f"{precision} takes the resident memory from" in output) == (0, True)


def test_profile_keeps_the_pace_and_gives_a_verdict(run):
    status, output = run("profile", SILERO, *SILERO_FLAGS, "--period", "0.5s", "--seconds", "1")
    assert status == 0
    assert "It keeps up with a frame every 500 ms: it missed 0 of 2 deadlines" in output
    status, output = run("profile", SILERO, *SILERO_FLAGS, "--period=1us", "--lanes=2", *QUICK)
    assert status == 1
    assert "It does not keep up" in output
    assert output.endswith("Not even one source fits.\n")


@pytest.mark.parametrize("first", [1, 8, 500])
@pytest.mark.parametrize(("fixed", "each"), [(0, 0.3), (0.5, 0.01), (0.02, 0.004), (0, 1e-4)])
def test_the_number_of_sources_is_found_by_trying(first, fixed, each):
    def measure(lanes):
        times = np.full(100, fixed + each * lanes)
        return Profile(lanes, 1, times, times, None)

    right = min(int((1 - fixed) / each), 1024)
    assert 0.85 * right <= most_lanes(measure, measure(first), 1024) <= right


def test_compare_matches_shapes_and_precision(run, capsys):
    variants = {"a": [], "b": [], "int8": ["--precision=int8"], "lanes": ["--lanes=2"]}
    for name, flags in variants.items():
        Path(name).write_text(run("profile", SILERO, *SILERO_FLAGS, *QUICK, "--json", *flags)[1])

    def compare(*arguments):
        assert main(["compare", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    a, b = (json.loads(Path(name).read_text())["measurements"][0]["p50"] for name in "ab")
    assert compare("a", "b", "--plot", "both.pdf").endswith(f" {a / b:.2f}x\n")
    assert Path("both.pdf").read_bytes().startswith(b"%PDF")
    assert "B has precision int8 against float32" in compare("a", "int8")
    assert "shapes 2x1x576 -> 2x1x1 against 1x576 -> 1x1" in compare("a", "lanes")
    assert "silero_vad is not in A" in compare(FIRST_FORMAT, "a")
    assert compare(FIRST_FORMAT, FIRST_FORMAT).count("1.00x") == 19


def test_bench_says_what_it_leaves_out(run, faces, random):
    nodes = [node("GRU", ["x", "w", "r"], ["h"], hidden_size=2), node("Tanh", ["h"], ["y"])]
    model = make_model(nodes, {"x": [1, 1, 3]}, {"w": random(1, 6, 3), "r": random(1, 6, 2)})
    Path("m.onnx").write_bytes(model.SerializeToString())
    status, output = run("bench", "m.onnx", *QUICK)
    assert (status, "(Tanh 1)" in output, "neonrpc profile" in output) == (0, True, True)
    assert "neonrpc profile" in run("bench", faces)[1]


@pytest.mark.parametrize("command", ["check", "profile", "run", "bench"])
def test_a_file_is_not_taken_for_a_host(command, capsys):
    assert main([command, "model.onnx"]) == 2
    assert "is a file's name" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["profile", "--period", "32"], "like 32ms"),
        (["profile", "--lanes", "0"], "--lanes is 0"),
        (["profile", "--shape", "image"], "expected NAME=1x576"),
        (
            ["profile", "--shape", "img=1x2"],
            "--shape names 'img', but the file's inputs are 'image'",
        ),
        (["check", "--precision", "int4"], "--precision is 'int4'"),
        (["check", "--input", "img=x.npy"], "names no input"),
        (["check", "--input", "x.npy"], "has shape (5,); expected (1, 3, 48, 64)"),
        (["run"], "give one FILE or NAME=FILE for each"),
        (["run", "x.npy", "-o", "y.npy"], "expected a .npz"),
    ],
)
def test_a_mistake_is_named(run, faces, arguments, message):
    np.save("x.npy", np.ones(5))
    status, output = run(arguments[0], faces, *arguments[1:])
    assert (status, message in output) == (2, True), output


def test_a_batch_that_may_be_time_is_pointed_out(server, random, tmp_path, capsys):
    np.save(tmp_path / "x.npy", random(5, 576))
    command = ["run", server.address, SILERO, str(tmp_path / "x.npy"), *SILERO_FLAGS[2:]]
    assert main(command) == 0
    assert "if its first axis is time, add --shape input=1x576" in capsys.readouterr().err
    assert main(command + SILERO_FLAGS[:2]) == 0
    assert capsys.readouterr().err == ""
