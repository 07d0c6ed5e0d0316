"""Frames to pictures, the pass that fuses what prepares them, and boxes."""

import numpy as np
import pytest

import neonrpc
from arrays import assert_close
from boxes import by_class, raw_head
from neonrpc import Crop, Decode, Expression, Interpolate, Letterbox, Sequential, Transpose

FORMATS = ["nv12", "i420", "yuyv"]
# Black, the gain of luma, and the shares of V in red, U and V in green, and U in blue.
COLOURS = {
    "bt601": (16, 1.164, 1.596, -0.392, -0.813, 2.017),
    "bt709": (16, 1.164, 1.793, -0.213, -0.533, 2.112),
    "full": (0, 1, 1.402, -0.344, -0.714, 1.772),
}
PLANES = Transpose((0, 3, 1, 2))


def frame_of(format, y, u, v, padding=0):
    """u and v have a value for each pair, or each square, of pixels."""

    def padded(plane, count=padding):
        return np.pad(plane.reshape(len(plane), -1), [(0, 0), (0, count)], constant_values=77)

    if format == "yuyv":
        return padded(np.stack([y[:, ::2], u, y[:, 1::2], v], 2), 2 * padding).reshape(
            len(y), -1, 2
        )
    chroma = [padded(np.stack([u, v], 2))]
    if format == "i420":
        chroma = [padded(plane, padding // 2) for plane in (u, v)]
    return np.concatenate([padded(y), *chroma], None).reshape(-1, y.shape[1] + padding)


def random_planes(random, format, height, width):
    rows = height if format == "yuyv" else height // 2
    return random.bytes(height, width), *random.bytes(2, rows, width // 2)


@pytest.mark.parametrize("format", FORMATS)
def test_colours(device, random, format):
    for colours, width in zip(COLOURS, (2, 70, 128), strict=True):
        y, u, v = planes = random_planes(random, format, 6, width)
        black, gain, red_v, green_u, green_v, blue_u = COLOURS[colours]
        y = gain * np.maximum(y - float(black), 0)
        u, v = (plane.repeat(6 // len(plane), 0).repeat(2, 1) - 128.0 for plane in (u, v))
        exact = np.stack([y + red_v * v, y + green_u * u + green_v * v, y + blue_u * u], 2)
        got = device.load(Decode(format, colours=colours))(frame_of(format, *planes))
        assert (got.dtype, got.shape) == (np.uint8, (1, 6, width, 3))
        assert np.abs(got - exact.clip(0, 255)).max() < 0.75

        sized = device.load(Decode(format, (6, width), order="BGR", colours=colours))
        for frame in (frame_of(format, *planes).tobytes(), frame_of(format, *planes, padding=6)):
            np.testing.assert_array_equal(sized(frame), got[..., ::-1])


@pytest.mark.parametrize(
    ("size", "fitted", "corner"),
    [((30, 90), (11, 32), (6, 0)), ((9, 4), (24, 11), (0, 10)), ((24, 20), (24, 20), (0, 6))],
)
def test_a_letterbox_scales_and_pads(device, random, size, fitted, corner):
    x = random.bytes(2, *size, random.pick(1, 3, 4))
    scaled = device.interpolate(x, fitted, layout="NHWC", like="opencv")
    for centred, (top, left) in ((True, corner), (False, (0, 0))):
        expected = np.full((2, 24, 32, x.shape[3]), 7, np.uint8)
        expected[:, top : top + fitted[0], left : left + fitted[1]] = scaled
        got = device.load(Letterbox((24, 32), fill=7, centred=centred))(x)
        np.testing.assert_array_equal(got, expected, strict=True)


def by_itself(device, layers, x):
    """No two layers meet."""
    for layer in layers:
        x = device.load(layer)(x)
    return x


@pytest.mark.parametrize("format", [*FORMATS, "packed"])
def test_a_fused_chain_gives_the_bytes_and_bits_of_its_layers(device, random, format):
    for _ in range(5):
        height, width = 2 * random.pick(3, 20, 45), 2 * random.pick(4, 33, 150)
        size = random.pick(21, 50), random.pick(21, 40, width)
        x, layers = random.bytes(2, height, width, 3), []
        if format != "packed":
            x = frame_of(format, *random_planes(random, format, height, width))
            layers = [Decode(format, order=random.pick("RGB", "BGR"))]
        stretch = Interpolate(size, layout="NHWC", like=random.pick("opencv", "torch", "pillow"))
        crop = Crop((5, 7), (1, 1), layout="NHWC")
        box = Letterbox(size, centred=random.pick(True, False))
        layers += random.pick([box], [stretch], [stretch, crop], [crop, box], [box, crop], [crop])
        mean, std = random(2, 3, 1, 1, scale=50)
        layers += random.pick(
            [],
            [PLANES],
            [PLANES, Expression("x")],
            [PLANES, Expression("(x - mean) / std", mean=mean, std=std)],
            [Expression("exp(x / 99) * std", std=std[:, 0, 0]), PLANES, Expression("x * x + 1")],
            [Expression("x - mean", mean=mean[:, 0, 0])],
        )
        got = device.load(Sequential(*layers))(x)
        np.testing.assert_array_equal(got, by_itself(device, layers, x), strict=True)


def test_threads_and_lanes_share_out_pictures(device, random):
    frames = random.bytes(2, 3, 180, 200)
    layers = Decode("nv12"), Letterbox((150, 130)), PLANES, Expression("x / 255")
    with device.load(Sequential(*layers)).stream(lanes=3) as stream:
        got = stream.feed(frames)
    alone = neonrpc.local(threads=1).load(Sequential(*layers))
    np.testing.assert_array_equal(got, [[alone(frame) for frame in lanes] for lanes in frames])


@pytest.mark.parametrize("head", ["yolov8", "yolov5", "yolox"])
def test_boxes_are_suppressed_within_their_class(device, random, head):
    x, rows = raw_head(random, head, (64, 64), classes=3)
    for score, overlap, most in ((0.25, 0.45, 100), (0.05, 0.1, 7), (1, 0.5, 5)):
        layer = neonrpc.Detections(head, score=score, overlap=overlap, most=most)
        assert_close(device.load(layer)(x), by_class(rows, score, overlap)[:most], 1e-4)


def test_boxes_that_are_already_suppressed_are_only_ranked(device):
    rows = np.float32([[1, 2, 9, 9, score, 4] for score in (0.3, 0.1, np.nan, 0.9, 0.25)])
    got = device.load(neonrpc.Detections("boxes"))(rows[None])
    np.testing.assert_array_equal(got, rows[[3, 0]])


def test_top_k(device, random):
    x = random(3, 50)
    values, indices = device.load(neonrpc.TopK(4))(x)
    np.testing.assert_array_equal(indices, np.argsort(-x)[:, :4], strict=True)
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, 1), strict=True)
