"""JPEG files as people have them, pictures of many sizes, and what is refused."""

import asyncio
import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

import neonrpc
from graphs import layer, written
from neonrpc import Crop, Decode, Detections, Interpolate, Letterbox, Sequential, Transpose
from neonrpc._layers.layer import GraphPart, Layer
from neonrpc_server.engine import jpeg as jpeg_stage
from neonrpc_server.engine import model as engine_model
from servers import Server, wait_for

PLANES = Transpose((0, 3, 1, 2))


@pytest.fixture(params=["local", "remote"])
def anywhere(request):
    return neonrpc.local() if request.param == "local" else request.getfixturevalue("remote")


def scene(height, width):
    y, x = np.mgrid[:height, :width]
    return np.uint8(np.stack([x * 255 // width, y * 255 // height, 127 + 99 * np.sin(x / 19)], 2))


def encode(pixels, mode="RGB", orientation=None, format="JPEG", **options):
    file, exif = io.BytesIO(), Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(file, format, exif=exif, **options)
    return file.getvalue()


def by_pillow(file):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))[None]


def without_huffman_tables(file):
    while (start := file.find(b"\xff\xc4")) >= 0:
        file = file[:start] + file[start + 2 + int.from_bytes(file[start + 2 : start + 4], "big") :]
    return file


def claiming(file, height, width):
    start = file.index(b"\xff\xc0") + 5
    return file[:start] + struct.pack(">HH", height, width) + file[start + 4 :]


PLAIN = encode(scene(40, 56))


@pytest.mark.parametrize(
    "options",
    [
        *({"orientation": orientation} for orientation in range(1, 10)),
        {"mode": "L"},
        {"mode": "CMYK"},
        {"progressive": True, "orientation": 6},
        {"subsampling": 0},
        {"subsampling": 1, "restart_marker_blocks": 2},
        {"keep_rgb": True, "subsampling": 0},
    ],
    ids=str,
)
def test_files_as_people_have_them(anywhere, options):
    file = encode(scene(37, 50), **options)
    got, expected = anywhere.load(Decode("jpeg"))(file), by_pillow(file)
    assert (got.dtype, got.shape) == (np.uint8, expected.shape)
    assert np.abs(got.astype(int) - expected).max() <= 1
    reversed_ = anywhere.load(Decode("jpeg", order="BGR"))(np.frombuffer(file, np.uint8))
    np.testing.assert_array_equal(reversed_, got[..., ::-1])


def test_black_ink_darkens_the_others(random):
    file = io.BytesIO()
    Image.frombytes("CMYK", (24, 16), random.bytes(16, 24, 4).tobytes()).save(file, "JPEG")
    got = neonrpc.local().load(Decode("jpeg"))(file.getvalue())
    assert np.abs(got.astype(int) - by_pillow(file.getvalue())).max() <= 1


def test_what_cameras_add_and_leave_out(anywhere):
    model, thumbnail = anywhere.load(Decode("jpeg")), b"Exif\0\0junk" + encode(scene(8, 8))
    for file in (
        without_huffman_tables(PLAIN),
        PLAIN + bytes(100),
        PLAIN + b"\xff\xda\x00\x02" * 100,  # as the video of a motion photo may have
        PLAIN[:-2] + bytes(range(1, 30)) + PLAIN[-2:],
        PLAIN[:2] + b"\xff\xff\xe1" + struct.pack(">H", len(thumbnail) + 2) + thumbnail + PLAIN[2:],
        bytearray(PLAIN),
        memoryview(PLAIN),
    ):
        np.testing.assert_array_equal(model(file), model(PLAIN))
    assert (model(encode(np.full((16, 16, 3), 128, np.uint8))) == 128).all()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"mode": "CMYK"}], ids=str)
def test_a_file_that_is_cut_short_is_refused(anywhere, options):
    model, file = anywhere.load(Decode("jpeg")), encode(scene(64, 80), **options)
    for length in (*range(2, len(file), 37), len(file) - 1):
        with pytest.raises(neonrpc.InvalidArgument, match="JPEG is cut short"):
            model(file[:length])
    with pytest.raises(neonrpc.InvalidArgument, match="JPEG is cut short"):
        model(file[:-60] + file[-2:])


def test_what_is_no_jpeg_is_refused(anywhere):
    model = anywhere.load(Decode("jpeg"))
    for x, message in (
        (encode(scene(8, 8), format="PNG"), "not a JPEG: it is a PNG"),
        (b"<html>", "not a JPEG: it starts with b'<htm'"),
        (b"", "not a JPEG: it is empty"),
        (b"\xff\xd8\xff\xd9", "no picture"),
        (claiming(PLAIN, 0, 8), "no picture"),
        ("photo.jpg", "a picture's bytes"),
        (scene(8, 8), "a JPEG's bytes on one axis"),
    ):
        with pytest.raises(neonrpc.InvalidArgument, match=message):
            model(x)
    scan = PLAIN[PLAIN.index(b"\xff\xda") : -2]
    with pytest.raises(neonrpc.LimitExceeded, match="101 scans; the limit is 64"):
        model(PLAIN[:-2] + scan * 100 + PLAIN[-2:])
    with pytest.raises(neonrpc.LimitExceeded, match="too many segments"):
        model(PLAIN[:2] + b"\xff\xfe\x00\x02" * 10_000 + PLAIN[2:])


def test_damage_gives_a_picture_or_a_refusal(random):
    model, refused = neonrpc.local().load(Sequential(Decode("jpeg"), Letterbox(8))), 0
    for file in (PLAIN, encode(scene(40, 56), orientation=6, progressive=True)) * 150:
        damaged = np.frombuffer(file, np.uint8).copy()
        damaged[random.generator.integers(0, len(file), 3)] = random.bytes(3)
        try:
            assert model(damaged).shape == (1, 8, 8, 3)
        except (neonrpc.InvalidArgument, neonrpc.LimitExceeded):
            refused += 1
    assert 30 < refused < 270


def test_limits_and_deadlines_come_before_decoding(monkeypatch):
    monkeypatch.setenv("NEONRPC_MEMORY_BUDGET", "40MiB")
    device, chain = neonrpc.local(), Sequential(Decode("jpeg"), Letterbox(8))
    model, progressive = device.load(chain), encode(scene(8, 8), progressive=True)
    model(PLAIN)
    monkeypatch.setattr(jpeg_stage, "simplejpeg", None)
    with pytest.raises(neonrpc.LimitExceeded, match=r"picture of \(65000, 65000\).*--max-tensor"):
        model(claiming(PLAIN, 65000, 65000))
    start = progressive.index(b"\xff\xc2") + 5
    progressive = progressive[:start] + struct.pack(">HH", 4000, 4000) + progressive[start + 4 :]
    for file in (claiming(PLAIN, 4001, 4001), progressive):
        with pytest.raises(neonrpc.LimitExceeded, match="--memory-budget"):
            model(file)
    model._settings = device.with_options(timeout=1e-9)._settings
    with pytest.raises(neonrpc.DeadlineExceeded):
        model(PLAIN)


def test_a_file_that_comes_in_chunks_is_admitted_by_its_header(random):
    large = encode(random.bytes(900, 1000, 3), quality=99)
    assert len(large) > 1 << 20
    chain = Sequential(Decode("jpeg"), Crop(8, layout="NHWC"))
    with Server("--memory-budget", "32MiB") as server, server.connect() as device:
        model, expected = device.load(chain, name="crop"), neonrpc.local().load(chain)(large)
        with model.stream() as stream:
            for run in (model, stream.step):
                with pytest.raises(neonrpc.LimitExceeded, match="--memory-budget"):
                    run(claiming(large, 4001, 4001))
                with pytest.raises(neonrpc.InvalidArgument, match="cut short"):
                    run(large[:-9])
                np.testing.assert_array_equal(run(large), expected)
        wait_for(server.is_idle)
        assert server.metric("model_requests_total", model="crop", code="OK") == 2


@pytest.mark.parametrize(
    ("size", "after", "decoded"),
    [
        ((96, 160), Letterbox(40), (24, 40)),
        ((96, 160), Letterbox(41), (48, 80)),
        ((98, 160), Letterbox(10), (49, 80)),
        ((96, 160), Interpolate((50, 10), layout="NHWC"), (96, 160)),
        ((96, 160), Interpolate(24, layout="NHWC", like="pillow"), (48, 80)),
        ((96, 160), Interpolate(10, layout="NHWC", mode="nearest"), (96, 160)),
        ((96, 160), Crop(10, layout="NHWC"), (96, 160)),
    ],
)
def test_only_what_a_resize_throws_away_is_skipped(size, after, decoded):
    device, file = neonrpc.local(), encode(scene(*size), subsampling=0, quality=95)
    model = device.load(Sequential(Decode("jpeg"), after))
    got, expected = model(file), device.load(after)(by_pillow(file))
    ((program, _),) = model._residents.only.model.programs.values()
    assert program.inputs[0].shape[1:3] == decoded
    assert np.abs(got.astype(int) - expected).mean() < 1


def find_the_white(w, x):
    """The box round what is brighter than the padding."""
    height, width = x.shape[2:]
    is_white = w.exact("less", np.array(200, np.float32), w.slice(x, 1, range(1)))
    across, down = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    sides = [
        w.reduce(kind, w.where(is_white, places + end, idle), (2, 3))
        for kind, end, idle in (("minimum", 0, 1e4), ("maximum", 1, 0))
        for places in (across, down)
    ]
    return w.reshape(w.concat([*sides, np.ones((1, 1, 1, 2), np.float32)], 3), (1, 1, 6))


class OpenFinder(GraphPart, Layer):
    def __init__(self):
        self.name, self.fixed, self._parts = None, None, (self,)
        self.inputs, self.outputs, self.states, self.described = ["x0"], ["y0"], [], 0

    def describe(self, shapes):
        self.described += 1
        return written(find_the_white, *shapes)


def with_a_box(height, width, orientation=None):
    """And where that box is, in the upright picture."""
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[height // 3 : height // 2, width * 2 // 5 : width * 2 // 3] = 255
    file = encode(pixels, orientation=orientation)
    rows, columns = np.nonzero(by_pillow(file)[0, ..., 0] > 128)
    return file, [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 1, 1]]


FITS = {
    "letterbox": [Letterbox(96), PLANES],
    "corner": [Letterbox(96, centred=False), PLANES],
    "stretch": [PLANES, Interpolate(96)],
    "crop": [Interpolate((120, 130), layout="NHWC", like="pillow"), PLANES, Crop(96)],
}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("fit", FITS)
def test_pictures_of_every_size_share_one_network(monkeypatch, remote, fit, is_open):
    compiled, compile_graph = [], engine_model.compile_graph

    def counting(graph, *rest):
        compiled.append(graph.inputs[0].dtype)
        return compile_graph(graph, *rest)

    monkeypatch.setattr(engine_model, "compile_graph", counting)
    sizes = [(100 + 10 * step, 200 - 8 * step, step % 9) for step in range(11)]
    files, boxes = zip(*(with_a_box(*size) for size in sizes), strict=True)
    for device in (neonrpc.local(), remote):
        network = OpenFinder() if is_open else layer(find_the_white, (1, 3, 96, 96))
        model = device.load(Sequential(Decode("jpeg"), *FITS[fit], network, Detections("boxes")))
        found = [model(file) for file in files]
        np.testing.assert_allclose(found, boxes, atol=2.5)
        with model.stream() as stream:
            np.testing.assert_array_equal([*stream.map(files)], found)
            np.testing.assert_array_equal(stream.step(files[3]), found[3])
        assert not is_open or network.described == 1
    assert compiled.count(np.float32) == 1


def test_nothing_is_kept_for_each_length_of_file():
    model = neonrpc.local().load(Sequential(Decode("jpeg"), Letterbox(8)))
    for extra in range(5):
        model(PLAIN + bytes(extra))
    assert len(model._residents.only.model.plans) == 1


def test_boxes_stay_within_the_picture():
    def beyond(w, x):
        zero = w.reshape(w.reduce("minimum", x, (1, 2, 3)), (1, 1, 1))
        return w.apply("add", zero, np.float32([-2, 1, 17, 15, 1, 3]))

    network = layer(beyond, (1, 16, 16, 3))
    model = neonrpc.local().load(Sequential(Letterbox(16), network, Detections("boxes")))
    assert model(np.zeros((1, 20, 40, 3), np.uint8)).tolist() == [[0, 0, 40, 20, 1, 3]]


def test_feeds_lanes_and_maps_of_files(anywhere):
    files = [encode(scene(24, 32), quality=quality) for quality in (30, 90)] + [PLAIN]
    mean = layer(lambda w, x: w.reduce("mean", x, (1, 2)), (1, 8, 8, 3))
    model = anywhere.load(Sequential(Decode("jpeg"), Letterbox(8), mean))
    expected = [model(file) for file in files]
    with model.stream() as stream:
        np.testing.assert_array_equal(stream.feed(files), expected)
        for bad in (files[0][:-5], b"no", claiming(PLAIN, 65000, 65000)):
            results = stream.map([files[0], bad, *files])
            np.testing.assert_array_equal(next(results), expected[0])
            with pytest.raises(neonrpc.Error, match="JPEG"):
                next(results)
            np.testing.assert_array_equal([*stream.map(files)], expected)
    with model.stream(lanes=2) as stream:
        np.testing.assert_array_equal(stream.step(files[:2]), expected[:2])
        np.testing.assert_array_equal(stream.feed([files[:2]] * 2), [expected[:2]] * 2)
        with pytest.raises(neonrpc.InvalidArgument, match="differ in size"):
            stream.step(files[1:])
    with (
        anywhere.load(Decode("jpeg")).stream() as stream,
        pytest.raises(neonrpc.InvalidArgument, match="differ in size"),
    ):
        stream.feed(files)
    names = [row.name for row in model.bench(PLAIN, seconds=0.01).measurements]
    assert names == ["0 decode", "1 letterbox", "2 graph", "total"]


def test_aio(server):
    async def main():
        async with neonrpc.aio.connect(server.address) as device:
            model = await device.load(Decode("jpeg"))
            async with model.stream() as stream:
                return [await model(PLAIN), *[y async for y in stream.map([PLAIN] * 2)]]

    np.testing.assert_array_equal(asyncio.run(main()), [by_pillow(PLAIN)] * 3)


NETWORK = layer(find_the_white, (1, 3, 8, 8))


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: Decode("png"), (), "one of jpeg, nv12"),
        (lambda: Decode("jpeg", (4, 4)), (), "its own size"),
        (lambda: Decode("nv12", (5, 4)), (), "an even height and width"),
        (lambda: Decode("nv12"), (8, 4), r"\[height \* 3/2, width\]"),
        (lambda: Decode("yuyv"), (4, 5, 2), "an even width"),
        (lambda: Decode("i420", (4, 4)), (25,), "24 bytes, or 6 rows of 4"),
        (lambda: Letterbox(8, fill=256), (), "fill is 256"),
        (lambda: Letterbox(8), (4, 4, 3), r"\[batch, height, width"),
        (lambda: Sequential(neonrpc.Expression("x"), Letterbox(8)), (1, 4, 4, 3), "expected uint8"),
        (lambda: Sequential(PLANES, Decode("jpeg")), (), "must come first"),
        (lambda: Sequential(neonrpc.TopK(1), PLANES), (), "must come last"),
        (lambda: neonrpc.TopK(5), (4,), "k is 5"),
        (lambda: Detections("yolox", score=25), (), "from 0 to 1"),
        (lambda: Detections("boxes"), (1, 4, 7), r"\[1, n, 6\]"),
        (lambda: Detections("yolox"), (1, 20, 7), "20 rows"),
        (
            lambda: Sequential(Letterbox(8), Transpose((0, 3, 2, 1)), NETWORK, Detections("boxes")),
            (1, 4, 4, 3),
            "swaps the picture's height and width",
        ),
        (
            lambda: Sequential(neonrpc.Softmax(), Crop(8), NETWORK, Detections("boxes")),
            (1, 3, 9, 9),
            "only at the start",
        ),
    ],
)
def test_mistakes_are_named(anywhere, make, shape, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        anywhere.load(make())(np.zeros(shape, np.uint8))


@pytest.mark.parametrize("progressive", [False, True])
def test_stray_bytes_or_a_wrong_version_in_a_header_change_nothing(random, progressive):
    file = io.BytesIO()
    Image.fromarray(random.bytes(24, 40, 3)).save(file, "JPEG", progressive=progressive)
    clean, decode = file.getvalue(), neonrpc.local(1).load(neonrpc.Decode("jpeg"))
    for marker in (b"\xff\xdb", b"\xff\xda"):
        littered = clean.replace(marker, b"\0\1\2" + marker, 1)
        np.testing.assert_array_equal(decode(littered), decode(clean))
    assert clean[6:13] == b"JFIF\0\1\1"
    for version in (b"\2\1", b"\0\0"):
        np.testing.assert_array_equal(decode(clean[:11] + version + clean[13:]), decode(clean))
