import numpy as np
import pytest

import neonrpc
from arrays import assert_close, assert_same_bits
from neonrpc._verify import reference
from neonrpc._verify.reference import ACTIVATIONS


def check(device, random, kind, steps, batch, inputs, size, activations=("tanh", "sigmoid")):
    direction = random.pick("forward", "reverse", "bidirectional")
    sides, is_lstm = 1 + (direction == "bidirectional"), kind == "lstm"
    rows, outputs = (3 + is_lstm) * size, size
    rules = {"activation": activations[0], "gate_activation": activations[1]}
    extras = {}
    if is_lstm:
        rules["cell_clip"] = random.pick(None, 0.7)
        extras |= random.pick({}, {"peepholes": random(sides, 3, size, scale=0.3)})
        if random.pick(False, True):
            outputs = random.between(1, size)
            extras["projection"] = random(sides, outputs, size, scale=size**-0.5)
    else:
        rules["reset_after"] = kind == "gru_after"
    weights = [random(sides, rows, n, scale=0.3 * n**-0.5) for n in (inputs, outputs)] + list(
        random(2, sides, rows, scale=0.2)
    )
    own = (lambda array: array) if sides == 2 else (lambda array: array[0])
    layer = (neonrpc.LSTM if is_lstm else neonrpc.GRU)(
        *map(own, weights),
        gate_order="gifo" if is_lstm else "zrn",
        direction=direction,
        **rules,
        **{name: own(array) for name, array in extras.items()},
    )
    x = random(steps, batch, inputs)
    initial = [random(sides, batch, n, scale=0.5) for n in (outputs, size)[: 1 + is_lstm]]
    lengths = random.pick(None, [random.between(0, steps) for _ in range(batch)])
    y, final = device.load(layer)(x, initial if is_lstm else initial[0], lengths)

    expected_y, expected_final = np.zeros((steps, batch, sides, outputs)), reference.wide(*initial)
    for side, sequence in np.ndindex(sides, batch):
        times = range(lengths[sequence] if lengths else steps)
        for t in reversed(times) if side or direction == "reverse" else times:
            state = (reference.lstm_cell if is_lstm else reference.gru_cell)(
                x[t, sequence].astype(float),
                [part[side, sequence] for part in expected_final],
                *(array[side] for array in weights),
                **rules,
                **{name: array[side] for name, array in extras.items()},
            )
            for part, value in zip(expected_final, state, strict=True):
                part[side, sequence] = value
            expected_y[t, sequence, side] = state[0]
    assert_close(y, expected_y.reshape(steps, batch, sides * outputs))
    for got, expected in zip(final if is_lstm else [final], expected_final, strict=True):
        assert_close(got, expected)


@pytest.mark.parametrize("kind", ["gru_before", "gru_after", "lstm"])
class TestAgainstTheFormulas:
    def test_random_configurations(self, device, random, kind):
        for activations in [(a, b) for a in ACTIVATIONS for b in ACTIVATIONS]:
            check(
                device,
                random,
                kind,
                random.pick(0, 1, 2, 4),
                random.pick(0, 1, 2, 3, 7),
                *random.edges(2),
                activations,
            )

    @pytest.mark.parametrize("sizes", [(200, 1, 3, 5), (2, 200, 3, 5), (14, 8, 70, 190)])
    def test_long_wide_and_threaded(self, device, random, kind, sizes):
        check(device, random, kind, *sizes)


@pytest.mark.parametrize(("reset_after", "expected"), [(True, 0.626932), (False, 0.671101)])
def test_reset_placement(device, reset_after, expected):
    layer = neonrpc.GRU(
        [[0.1], [0.2], [0.3]],
        [[0.4], [0.5], [0.6]],
        None,
        [0, 0, 1],
        gate_order="zrn",
        reset_after=reset_after,
    )
    assert_close(device.load(layer)([[1]], state=[[0.5]])[0], [[expected]], 1e-6)


def test_time_is_the_first_axis(device):
    y, (h, c) = device.load(
        neonrpc.LSTM(np.full((4, 1), 0.5), np.full((4, 1), 0.5), gate_order="ifgo")
    )([[1], [2]])
    assert_close(y, [[0.1743], [0.5009]], 1e-4)
    assert h.shape == c.shape == (1, 1)


def torch_weights(random, layers, sides, inputs, size):
    return {
        f"rnn.{name}_l{level}{side}": random(3 * size, *width, scale=0.3)
        for level in range(layers)
        for side in sides
        for name, width in [
            ("weight_ih", [size * len(sides) if level else inputs]),
            ("weight_hh", [size]),
            ("bias_ih", []),
            ("bias_hh", []),
        ]
    }


@pytest.mark.parametrize("sides", [[""], ["", "_reverse"]])
@pytest.mark.parametrize("layers", [2, 3])
def test_a_stack_is_its_layers_in_turn(device, random, layers, sides):
    weights, x = torch_weights(random, layers, sides, 5, 9), random(6, 2, 5)
    y, h = device.load(neonrpc.GRU.from_torch(weights, "rnn."))(x, lengths=[6, 3])
    singles = [
        {key.replace(f"_l{i}", "_l0"): value for key, value in weights.items() if f"_l{i}" in key}
        for i in range(layers)
    ]
    chain_y, states = device.load(
        neonrpc.Sequential(*(neonrpc.GRU.from_torch(single, "rnn") for single in singles))
    )(x, lengths=[6, 3])
    assert_same_bits(y, chain_y)
    assert_same_bits(h, np.concatenate(states))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda w: neonrpc.GRU.from_torch(w), "no key 'weight_ih_l0'.*rnn.weight_ih_l0"),
        (lambda w: neonrpc.LSTM.from_torch(w, "rnn."), "use GRU"),
        (lambda w: neonrpc.GRU.from_torch(w | {"rnn.weight_hr_l0": 1}, "rnn."), "rnn.weight_hr_l0"),
        (
            lambda w: neonrpc.GRU.from_torch(
                {k: v for k, v in w.items() if "bias_hh" not in k}, "rnn."
            ),
            "bias_hh_l0",
        ),
        (lambda w: neonrpc.GRU.from_keras([np.ones((2, 3)), np.ones((1, 3))]), "give reset_after"),
        (
            lambda w: neonrpc.GRU.from_keras(
                [np.ones((2, 3)), np.ones((1, 3)), np.ones(3)], reset_after=True
            ),
            "reset_after is True",
        ),
        (
            lambda w: neonrpc.LSTM.from_keras(
                [np.ones((2, 4)), np.ones((1, 4))], recurrent_activation="mish"
            ),
            "mish",
        ),
        (
            lambda w: neonrpc.GRU(
                np.ones((3, 1)), np.ones((3, 1)), gate_order="zzn", reset_after=True
            ),
            "gate_order",
        ),
    ],
)
def test_importers_refuse_by_name(random, build, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        build(torch_weights(random, 1, [""], 5, 4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((4, 2, 9))}, "x has shape"),
        ({"state": np.ones((1, 3, 5))}, "state has shape"),
        ({"lengths": [4]}, "lengths has 1"),
        ({"lengths": [1, 5]}, "expected 0 to 4"),
    ],
)
def test_calls_refuse_by_name(device, random, change, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        device.load(random.gru(3, 5))(**{"x": np.ones((4, 2, 3))} | change)


def test_an_empty_list_is_not_taken_for_no_lengths(device, random):
    with pytest.raises(neonrpc.InvalidArgument, match="lengths"):
        device.load(random.gru(3, 4))(random(2, 2, 3), lengths=[])
