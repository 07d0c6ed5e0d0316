import itertools

import numpy as np
import pytest

import neonrpc
from arrays import EDGES, assert_same_bits
from neonrpc._contract.functions import ARITY
from neonrpc._verify.reference import FUNCTIONS, ulp_error, wide

MAGNITUDES = [
    0,
    1e-45,
    1e-39,
    1.2e-38,
    0.5,
    1,
    2,
    2.5,
    3,
    87.7,
    88.7,
    89,
    103.9,
    110.563,
    65537,
    2**24 - 1,
    1e10,
    3.4e38,
    np.inf,
]
SPECIAL = np.array([*MAGNITUDES, *(-float(x) for x in MAGNITUDES), np.nan], np.float32)


def check(device, name, *operands):
    function, bound = FUNCTIONS[name]
    got = getattr(device, name)(*operands)
    with np.errstate(all="ignore"):
        exact = np.asarray(function(*wide(*operands)))
    assert (got.dtype, got.shape) == (np.float32, exact.shape)
    assert ulp_error(got, exact, correctly_rounded=bound == 0).max(initial=0) <= bound
    if name not in ("minimum", "maximum"):  # NumPy leaves the order of zeros open
        assert (np.signbit(got) == np.signbit(exact))[~np.isnan(exact)].all()


def test_every_function_has_a_reference():
    assert FUNCTIONS.keys() == ARITY.keys()


@pytest.mark.parametrize("name", ARITY)
class TestEachFunction:
    def test_stays_within_its_bound(self, device, name, random):
        for draw in (
            random.any_floats,
            random,
            lambda n: random(n, scale=40),
            lambda n: abs(random(n)),
        ):
            check(device, name, *(draw(20_000) for _ in range(ARITY[name])))

    def test_special_values_follow_c99(self, device, name):
        check(device, name, *np.array(list(itertools.product(SPECIAL, repeat=ARITY[name]))).T)

    def test_result_ignores_length_position_and_neighbours(self, device, name, random):
        operands = [abs(random(140)) for _ in range(ARITY[name])]
        function = getattr(device, name)
        whole = function(*operands)
        for length in [0, *EDGES]:
            assert_same_bits(
                function(*(x[3 : 3 + length] for x in operands)), whole[3 : 3 + length]
            )
        operands[0][::3] = np.resize([-1e30, np.nan, 0], 47)
        assert_same_bits(function(*operands)[1::3], whole[1::3])

    def test_matches_this_process_bit_for_bit(self, device, name, random):
        operands = [
            np.concatenate(
                [
                    random.any_floats(5000),
                    random(5000, scale=9),
                    random.generator.permutation(SPECIAL),
                ]
            )
            for _ in range(ARITY[name])
        ]
        assert_same_bits(
            getattr(device, name)(*operands), getattr(neonrpc.local(threads=1), name)(*operands)
        )


def test_angles_near_multiples_of_half_pi(device):
    nearest = (np.arange(1, 60_000) * (np.pi / 2)).astype(np.float32)
    for name in ("sin", "cos"):
        check(device, name, nearest)


def test_pow_over_the_whole_range_of_results(device, random):
    x = np.concatenate([abs(random(9000)) + 1e-3, 1.0001 + abs(random(9000, scale=1e-3))]).astype(
        np.float32
    )
    y = (random.generator.uniform(-152, 130, x.size) / np.log2(x)).astype(np.float32)
    check(device, "pow", x, y)
    check(device, "pow", -x, np.rint(y))


def test_values_that_other_libraries_got_wrong(device):
    assert device.pow([-1.5, -2, 0], [2, 3, 0]).tolist() == [2.25, -8, 1]
    assert device.div(5, 2) == 2.5
    assert device.sigmoid(-110.563) == 0


def test_zeros_are_ordered(device):
    assert np.signbit(device.minimum([0.0, -0.0], [-0.0, 0.0])).all()
    assert not np.signbit(device.maximum([0.0, -0.0], [-0.0, 0.0])).any()


def test_sincos_is_both(device, random):
    x = random(3, 11, scale=100)
    for got, alone in zip(device.sincos(x), (device.sin(x), device.cos(x)), strict=True):
        assert_same_bits(got, alone)


def test_broadcasting(device, random):
    for _ in range(150):
        shape = [random.pick(0, 1, 1, 2, 3, 3, 5, 9, 17) for _ in range(random.between(0, 3))]
        shape.insert(random.between(0, len(shape)), random.pick(1, 7, 70, 600))
        shapes = [
            [random.pick(1, n, n) for n in shape[random.between(0, len(shape)) :]] for _ in range(3)
        ]
        check(device, "fma", *(random(*own) for own in shapes))


def test_large_inputs_on_several_threads(device, random):
    x, column = random(1201, 1003), random(1201, 1)
    check(device, "exp", x)
    np.testing.assert_array_equal(device.sub(x, column), x - column)
    np.testing.assert_array_equal(
        device.mul(x[0, :3], x.reshape(-1, 1)), x[0, :3] * x.reshape(-1, 1)
    )


def test_shapes_that_do_not_broadcast_are_named(device):
    with pytest.raises(neonrpc.InvalidArgument, match=r"a has shape \(2, 3\), b has shape \(4,\)"):
        device.add(np.ones((2, 3)), np.ones(4))
