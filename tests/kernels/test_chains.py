import numpy as np
import pytest

import neonrpc
from arrays import assert_close, assert_same_bits


def test_image_preprocessing(device, random):
    frame, mean = random.bytes(90, 120, 3), random(1, 3, 1, 1)
    chain = neonrpc.Sequential(
        neonrpc.Interpolate((47, 61), mode="bicubic", layout="HWC", like="pillow"),
        neonrpc.Crop(40, layout="HWC"),
        neonrpc.Transpose((2, 0, 1)),
        neonrpc.Expression("x/255 - mean", mean=mean),
    )
    resized = device.interpolate(frame, (47, 61), mode="bicubic", layout="HWC", like="pillow")
    assert_close(
        device.load(chain)(frame), resized[4:44, 10:50].transpose(2, 0, 1) / 255 - mean, 1e-6
    )


def test_transpose_and_crop_move_every_element(device, random):
    for shape in [
        (700, 600, 3),
        (0, 2, 3),
        *([random.pick(1, 2, 3, 17, 70) for _ in range(3)] for _ in range(40)),
    ]:
        x, axes = random.pick(random, random.bytes)(*shape), random.generator.permutation(3)
        got = device.load(neonrpc.Transpose(axes))(x)
        np.testing.assert_array_equal(got, x.transpose(axes), strict=True)
        top, left = (random.between(0, size - 1) for size in shape[1:])
        crop = neonrpc.Crop((shape[1] - top, 1 + (shape[2] - left) // 3), (top, left), layout="CHW")
        np.testing.assert_array_equal(
            device.load(crop)(x), x[:, top:, left : left + 1 + (shape[2] - left) // 3], strict=True
        )


def test_a_chain_is_its_layers_in_turn(device, random):
    layers = [
        neonrpc.Dense(random(5, 7), activation="relu"),
        random.gru(7, 9),
        random.lstm(9, 4),
        neonrpc.Softmax(),
    ]
    x, h = random(6, 2, 5), random(1, 2, 9)
    y, (gru_state, (_, cell)) = device.load(neonrpc.Sequential(*layers))(x, [h, None])
    dense, gru, lstm, softmax = map(device.load, layers)
    middle, expected_gru_state = gru(dense(x), h)
    last, (_, expected_cell) = lstm(middle)
    for got, expected in [
        (y, softmax(last)),
        (gru_state, expected_gru_state),
        (cell, expected_cell),
    ]:
        assert_same_bits(got, expected)


def test_changing_an_array_does_not_change_the_model(device):
    weight, shift = np.ones((2, 2), np.float32), np.ones(2, np.float32)
    model = device.load(
        neonrpc.Sequential(neonrpc.Dense(weight), neonrpc.Expression("x + shift", shift=shift))
    )
    weight[:] = shift[:] = 0
    assert model([1, 2]).tolist() == [4, 4]


def test_a_mistake_names_its_layer(device, random):
    model = device.load(neonrpc.Sequential(neonrpc.Dense(random(3, 4)), random.gru(5, 2)))
    with pytest.raises(
        neonrpc.InvalidArgument, match=r"layer 1 \(recurrent\): x has shape \(2, 4\)"
    ):
        model(random(2, 3))


def test_chain_length_is_limited(device):
    most = device.info().limits["max_chain_layers"]
    assert device.load(neonrpc.Sequential(*[neonrpc.Expression("x + 1")] * most))(0) == most
    with pytest.raises(neonrpc.LimitExceeded, match="chain"):
        device.load(neonrpc.Sequential(*[neonrpc.Softmax()] * (most + 1)))
