"""Files that are damaged, and writes that fail."""

import io
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from neonrpc._cli import main


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(depth, colour_type, channels):
    """2 by 2, in two chunks of data."""
    row = b"\0" + (1000 if depth == 16 else 9).to_bytes(depth // 8, "big") * 2 * channels
    data = zlib.compress(row * 2, 0)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 2, depth, colour_type, 0, 0, 0))
    pixels = chunk(b"IDAT", data[:9]) + chunk(b"IDAT", data[9:])
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


@pytest.fixture
def resize(server, tmp_path, capsys):
    def run(name, content, output="out.npy"):
        (tmp_path / name).write_bytes(content)
        files = [str(tmp_path / name), "--output", str(tmp_path / output)]
        status = main(["run", server.address, "interpolate", *files, "--size", "4,4"])
        return status, capsys.readouterr().err

    return run


def test_a_failed_write_keeps_the_old_file(resize, tmp_path):
    Image.new("RGB", (3, 3)).save(tmp_path / "old.jpg")
    before = (tmp_path / "old.jpg").read_bytes()
    status, error = resize("in.png", png(8, 6, 4), "old.jpg")
    assert (status, "RGBA" in error) == (2, True)
    assert (tmp_path / "old.jpg").read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.png", "old.jpg"]


def test_a_png_cut_anywhere_is_read_or_refused(resize):
    whole = png(8, 2, 3)
    results = [resize("in.png", whole[:length]) for length in range(len(whole) + 1)]
    assert all(status == 0 or "cannot read" in error for status, error in results)
    assert (results[60][0], results[-1][0]) == (2, 0)


def test_sixteen_bits_are_kept_or_refused(resize, tmp_path):
    assert resize("in.png", png(16, 0, 1))[0] == 0
    assert (np.load(tmp_path / "out.npy") == 1000).all()
    for colour_type, channels in ((2, 3), (4, 2), (6, 4)):
        assert "16-bit" in resize("in.png", png(16, colour_type, channels))[1]


def test_an_npy_with_an_unclosed_bracket(resize):
    np.save(file := io.BytesIO(), np.ones((1, 1, 2, 2)))
    assert "cannot read" in resize("in.npy", file.getvalue().replace(b"2), }", b"2 , }"))[1]


def test_a_report_with_a_huge_number(tmp_path, capsys):
    good = Path(__file__).with_name("report_format_1.json")
    bad = tmp_path / "bad.json"
    bad.write_text(re.sub(r'("p50\w*": )[^,]+', r"\g<1>" + "9" * 400, good.read_text(), count=1))
    assert main(["compare", str(good), str(bad)]) == 2
    assert "bad.json" in capsys.readouterr().err
