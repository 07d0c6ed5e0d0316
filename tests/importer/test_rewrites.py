"""The importer's rewrites against each formula in float64, with constants of every magnitude."""

import numpy as np
import pytest

from onnx_models import node

EXTREMES = (0, 1e-42, 1e-30, 1e-8, 1, 3, 1e8, 1e30, 3e38, np.inf)
LARGEST, F = float(np.finfo(np.float32).max), np.float32
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from the formulas


def extreme(random, *shape):
    values = [random.pick(*EXTREMES) * random.pick(1, -1) for _ in range(int(np.prod(shape)))]
    return F(values).reshape(shape)


def assert_formula(got, exact, *steps, terms=0):
    """Wherever none of the formula's own steps leaves the range of float32."""
    judged = np.ones(exact.shape, bool)
    for step in steps:
        judged &= ~np.isfinite(step) | (step == 0) | ((abs(step) > 1e-37) & (abs(step) < 1e38))
    exact32 = exact.astype(F)
    is_same = (got == exact32) | (np.isnan(got) & np.isnan(exact))
    is_near = np.isfinite(exact) & (abs(got - exact) <= 1e-5 * (abs(exact) + terms) + 1e-37)
    assert got.shape == exact.shape
    assert (is_same | is_near | ~judged).all(), (got, exact)
    return judged.mean()


def trials(count):
    """Runs a test again and again, and fails unless it judged most of the values."""

    def repeat(trial):
        def test(run, random):
            assert np.mean([trial(run, random) for _ in range(count)]) > 0.5

        return test

    return repeat


@trials(300)
def test_batch_norm(run, random):
    scale, bias, mean, variance = (random.pick(extreme(random, 2), random(2)) for _ in range(4))
    x, epsilon = F(mean + random(6, 2) * random.pick(0, 1, 1e-3)), random.pick(0.0, 1e-5)
    arrays = {"x": x, "s": scale, "b": bias, "m": mean, "v": abs(variance)}
    got = run(node("BatchNormalization", list(arrays), ["y"], epsilon=epsilon), arrays, ["x"])
    centred = x.astype(float) - mean
    plain = centred / np.sqrt(abs(variance).astype(float) + F(epsilon))
    terms = np.nan_to_num(abs(bias) + abs(scale).astype(float), posinf=0)
    return assert_formula(got, plain * scale + bias, centred, plain, plain * scale, terms=terms)


@trials(200)
def test_other_norms(run, random):
    name, opset = random.pick(("Instance", 17), ("Group", 18), ("Layer", 17))
    x = F(random.generator.integers(-3, 4, (2, 4, 4)) * random.pick(2.0**-40, 2**-10, 1, 2.0**40))
    scale, bias, epsilon = extreme(random, 4), extreme(random, 4), random.pick(0.0, 1e-5)
    options = {"num_groups": 4} if name == "Group" else {}
    made = node(f"{name}Normalization", ["x", "s", "b"], ["y"], epsilon=epsilon, **options)
    got = run(made, {"x": x, "s": scale, "b": bias}, ["x", *random.pick((), ("s",))], opset)
    if name != "Layer":
        scale, bias = scale[:, None], bias[:, None]
    centred = x - x.mean(2, float, keepdims=True)
    plain = centred / np.sqrt((centred**2).mean(2, keepdims=True) + F(epsilon))
    terms = np.nan_to_num(abs(bias), posinf=0)
    return assert_formula(got, plain * scale + bias, plain * scale, terms=terms)


@trials(200)
def test_gemm(run, random):
    a, b, c = random(3, 1), random(1, 2), extreme(random, 2)
    alpha, beta = extreme(random, 2).tolist()
    made = node("Gemm", ["a", "b", "c"], ["y"], alpha=alpha, beta=beta)
    got = run(made, {"a": a, "b": b, "c": c}, random.pick(["a"], ["a", "b"], ["c"], []))
    product, added = alpha * (a.astype(float) @ b), beta * c.astype(float) if beta else np.zeros(2)
    terms = np.nan_to_num(abs(added), posinf=0)
    return assert_formula(got, product + added, product, added, terms=terms)


@trials(400)
def test_elementwise(run, random):
    x, c, d = extreme(random, 8, 4), extreme(random, *random.pick((), (4,))), extreme(random)
    x[0, 0], wide, mask = np.nan, x.astype(float), random(4) > 0
    wide[0, 0] = np.nan
    power, slope = F(random.pick(1, 2, 3, 0, -1, 0.5)), random.pick(c, F([np.nan, 1, np.inf, 0]))
    operator, inputs, exact = random.pick(
        ("Pow", [x, power], np.power(wide, np.full(x.shape, power, float))),
        ("Pow", [x, c], np.power(wide, np.broadcast_to(c, x.shape).astype(float))),
        ("Div", [x, c], wide / c),
        ("Reciprocal", [x], 1 / wide),
        ("Clip", [x, c.flat[0], d], np.minimum(np.maximum(wide, c.flat[0]), d)),
        ("Clip", [x, d], np.minimum(np.maximum(wide, d), LARGEST)),
        ("PRelu", [x, slope], np.where(wide < 0, wide * slope, wide)),
        ("Where", [mask, x, c], np.where(mask, wide, c)),
    )
    arrays = {f"x{place}": np.asarray(each) for place, each in enumerate(inputs)}
    floats = [name for name, array in arrays.items() if array.dtype == F]
    fed = floats[: random.between(0, len(floats))]
    return assert_formula(run(node(operator, list(arrays), ["y"]), arrays, fed), exact)


@trials(100)
def test_pad_before_conv(run, random):
    x, weight = (
        random(1, 1, random.pick(1, 4)),
        random.pick(extreme(random, 1, 1, 3), random(1, 1, 3)),
    )
    value = random.pick(F(0), F(0), extreme(random))
    nodes = [node("Pad", ["x", "pads", "value"], ["p"]), node("Conv", ["p", "w"], ["y"])]
    arrays = {"x": x, "w": weight, "value": value, "pads": np.int64([0, 0, 1, 0, 0, 1])}
    padded = np.pad(x[0, 0].astype(float), 1, constant_values=value)
    products = np.lib.stride_tricks.sliding_window_view(padded, 3) * weight[0, 0]
    terms = np.nan_to_num(abs(products), posinf=0).sum(1)
    return assert_formula(
        run(nodes, arrays, ["x"])[0, 0], products.sum(1), *products.T, terms=terms
    )


@trials(300)
def test_conv_transpose_spreads_nothing_further_than_its_formula(run, random):
    extents, kernel, strides = ([random.between(1, most) for _ in "hw"] for most in (5, 5, 4))
    dilations, groups = [random.pick(1, 1, 2, 3) for _ in "hw"], random.pick(1, 2)
    x, weight, bias = (
        random(2, 2 * groups, *extents),
        random(2 * groups, 3, *kernel),
        random(3 * groups),
    )
    spoiled = random.pick(x, x, weight)
    spoiled.flat[random.between(0, spoiled.size - 1)] = random.pick(np.nan, np.inf)
    extras = [random.between(0, stride - 1) for stride in strides]
    axes = list(zip(extents, kernel, strides, dilations, extras, strict=True))
    whole = [(n - 1) * s + (k - 1) * d + 1 + extra for n, k, s, d, extra in axes]
    exact = np.zeros((2, groups, 3, *whole)) + bias.reshape(groups, 3, 1, 1)
    for i, j in np.ndindex(*kernel):
        places = exact[..., i * dilations[0] :: strides[0], j * dilations[1] :: strides[1]]
        products = x[:, :, None] * weight[:, :, i, j, None, None].astype(float)
        places[..., : extents[0], : extents[1]] += products.reshape(2, groups, 2, 3, *extents).sum(
            2
        )
    top, left, bottom, right = pads = [random.between(0, (n - 1) // 2) for n in whole * 2]
    exact = exact.reshape(2, -1, *whole)[..., top : whole[0] - bottom, left : whole[1] - right]
    options = {"strides": strides, "dilations": dilations, "output_padding": extras, "pads": pads}
    made = node("ConvTranspose", ["x", "w", "b"], ["y"], group=groups, **options)
    return assert_formula(run(made, {"x": x, "w": weight, "b": bias}, ["x"]), exact, terms=1)


@pytest.mark.parametrize(("mode", "reached"), [("linear", [3, 4, 5]), ("cubic", [1, 3, 4, 5, 7])])
def test_a_cropping_resize_spreads_a_nan_only_to_its_neighbours(run, mode, reached):
    x = F([[0, 1, np.nan, 3, 4]])
    arrays = {"x": x, "roi": F([0, 0, 1, 1]), "none": F([]), "sizes": np.int64([1, 9])}
    rule = {"mode": mode, "coordinate_transformation_mode": "tf_crop_and_resize"}
    got = run(node("Resize", list(arrays), ["y"], **rule), arrays, ["x"])
    assert np.flatnonzero(np.isnan(got)).tolist() == reached
