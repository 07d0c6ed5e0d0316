import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import neonrpc
from neonrpc._cli import _COMMANDS, demo, main
from servers import NEONRPC, run_cli


@pytest.mark.parametrize("name", _COMMANDS)
def test_help_has_an_example(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert f"  neonrpc {name}" in capsys.readouterr().out.partition("\nexample")[2]


def test_info(run, remote):
    assert f"back end {remote.info().backend}" in run("info")[1]
    assert json.loads(run("info", "--json")[1])["limits"] == remote.info().limits


def test_run_on_arrays(run, random):
    x, weight = random(2, 3), random(3, 4)
    np.save("x.npy", np.asfortranarray(x, ">f8"))
    np.save("w.npy", weight)
    assert (
        run("run", "dense", "x.npy", "weight=w.npy", "--activation", "ReLU", "-o", "y.npy")[0] == 0
    )
    np.testing.assert_array_equal(
        np.load("y.npy"), neonrpc.local().dense(x, weight, activation="relu")
    )
    run("run", "sincos", "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y-2.npy"), neonrpc.local().cos(x))
    assert run("run", "evaluate", "a*2 + b", "a=3", "b=1") == (0, "7.\n")


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("RGB", "a.JPG"),
        ("L", "a.png"),
        ("RGBA", "a.png"),
        ("P", "a.png"),
        ("CMYK", "a.jpeg"),
        ("I;16", "a.png"),
    ],
)
def test_run_on_images(run, random, mode, name):
    source = (
        Image.fromarray(random.bytes(8, 6).astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(random.bytes(8, 6, 3)).convert(mode)
    )
    source.save(name)
    assert run("run", "interpolate", name, "size=16x6", "mode=nearest", "-o", "b.png")[0] == 0
    with Image.open(name) as before, Image.open("b.png") as after:
        np.testing.assert_array_equal(
            after, np.repeat(before.convert("RGB") if mode in ("P", "CMYK") else before, 2, 0)
        )


def test_a_photograph_is_turned_upright(run, random):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(random.bytes(8, 6, 3)).save("a.jpg", exif=exif)
    assert "(6, 8, 3)" in run("run", "interpolate", "a.jpg", "--scale", "1", "-o", "b.png")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["exp", "absent.npy"], "absent.npy"),
        (["exp", "junk.npy"], "junk.npy"),
        (["exp", "junk.png"], "junk.png"),
        (["gelu", "1"], "KERNEL is 'gelu'"),
        (["add", "1"], "missing a required argument: 'b'"),
        (["exp", "1", "-o", "y.png"], "write a .npy"),
        (["exp", "1", "-o", "y.txt"], "expected a .npy"),
        (["exp", "1", "-o", "absent/y.npy"], "its folder does not exist"),
    ],
)
def test_a_failure_is_one_line(run, tmp_path, arguments, message):
    for name in ("junk.npy", "junk.png"):
        (tmp_path / name).write_text("junk")
    status, output = run("run", *arguments)
    assert (status, output.count("\n")) == (2, 1)
    assert message in output


def test_options_may_come_between_arguments(run):
    assert run("run", "--timeout", "9", "add", "1", "--timeout", "9", "2") == (0, "3.\n")


def test_a_closed_pipe_is_no_complaint(server):
    command = [*NEONRPC, "info", server.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    ("arguments", "escaped"),
    [
        (["compare", "a.json", "a.json"], r"d\xe9tecteur"),
        (["compare", "a.json", "\xe9.json"], r".json as a benchmark report"),
        (["certs", "pi", "--dir", "cl\xe9s"], r" to cl\udcc3\udca9s"),
    ],
)
def test_what_the_locale_lacks_is_escaped(tmp_path, arguments, escaped):
    report = json.loads(Path(__file__).with_name("report_format_1.json").read_bytes())
    report["measurements"][0]["name"] = "d\xe9tecteur"
    (tmp_path / "a.json").write_text(json.dumps(report))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = run_cli(*arguments, env=ascii_only, cwd=tmp_path)
    assert escaped in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_demo(capsys, tmp_path, random):
    Image.fromarray(random.bytes(50, 70, 3)).save(tmp_path / "a.png")
    assert main(["demo", str(tmp_path / "a.png")]) == 0
    assert capsys.readouterr().out.count(" ok\n") == 4


def test_demo_fails_on_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(demo.Device, "exp", demo.Device.sigmoid)
    assert main(["demo"]) == 1
    assert "WRONG" in capsys.readouterr().out
