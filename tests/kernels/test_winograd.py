import numpy as np
import pytest

import neonrpc
from arrays import EDGES, assert_close
from neonrpc._verify import reference

each_tile = pytest.mark.parametrize("tile", [2, 4, 6])


@each_tile
def test_both_layouts(device, random, tile):
    for inputs, outputs in [
        (0, 3),
        (2, 0),
        (150, 131),
        *((random.between(1, 4), size) for size in EDGES),
    ]:
        weight = random(3, 3, inputs, outputs)
        expected = reference.winograd_weights(weight, tile)
        assert_close(device.winograd_weights(weight, tile=tile), expected, 1e-6)
        assert_close(
            device.winograd_weights(weight.transpose(3, 2, 0, 1), tile=tile, layout="OIHW"),
            expected,
            1e-6,
        )


@each_tile
@pytest.mark.parametrize(("row", "matrix"), [(5, None), (8, None), (None, 20), (7, 19), (7, 64)])
def test_strides_leave_zero_padding(device, random, tile, row, matrix):
    weight = random(3, 3, 3, 5)
    flat = device.winograd_weights(weight, tile=tile, row_stride=row, matrix_stride=matrix)
    row = row or 5
    matrix = matrix or 3 * row
    expected = np.zeros((tile + 2) ** 2 * matrix)
    for (position, source, target), value in np.ndenumerate(
        device.winograd_weights(weight, tile=tile)
    ):
        expected[position * matrix + source * row + target] = value
    np.testing.assert_array_equal(flat, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": 3}, "tile is 3"),
        ({"row_stride": 4}, "row_stride is 4"),
        ({"matrix_stride": 9}, "matrix_stride is 9"),
        ({"layout": "OIHW"}, "weight has shape"),
    ],
)
def test_mistakes_are_named(device, options, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        device.winograd_weights(np.ones((3, 3, 2, 5)), **options)
