import numpy as np
import pytest

import neonrpc
from arrays import assert_same_bits
from neonrpc._contract.functions import ARITY

SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}


def random_expression(device, random, variables, depth):
    """Its text, and its value by one call for each operation."""
    if depth == 0:
        return random.pick(*variables.items(), ("2.5", np.float32(2.5)), ("1e-1", np.float32(0.1)))
    name = random.pick(*ARITY)
    texts, values = zip(
        *(
            random_expression(device, random, variables, random.between(0, depth - 1))
            for _ in range(ARITY[name])
        ),
        strict=True,
    )
    text = f"({SYMBOLS[name].join(texts)})" if name in SYMBOLS else f"{name}({', '.join(texts)})"
    return text, getattr(device, name)(*values)


def test_gives_the_bits_of_separate_calls(device, random):
    variables = {"a": random(3, 5, 71), "text": random(71), "self": random(5, 1)}
    for _ in range(60):
        text, expected = random_expression(device, random, variables, 5)
        assert_same_bits(device.evaluate(text, **variables), expected)


def test_large_inputs_on_several_threads(device, random):
    a, b, c = random(3, 400_001)
    expected = device.add(device.mul(a, device.exp(-b * b)), device.tanh(c))
    assert_same_bits(device.evaluate("a*exp(-b*b) + tanh(c)", a=a, b=b, c=c), expected)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x", 3),
        ("-x**2", -9),
        ("2**x**2", 512),
        ("2**-1", 0.5),
        ("x-1-1", 1),
        ("x/2/2", 0.75),
        ("1+x*2", 7),
        (" Relu(\r\n+x ) ", 3),
        (".5e1", 5),
        ("+".join("x" * 2000), 6000),
    ],
    ids=lambda item: str(item)[:12],
)
def test_precedence_is_pythons(device, text, value):
    assert device.evaluate(text, x=3) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends where"),
        ("x +", "ends where"),
        ("(x", r"needs '\)'"),
        ("x^2", r"'\^' at column 2"),
        ("2x", "'x' at column 2"),
        ("y", "uses 'y'"),
        ("exp(x, x)", "gives exp 2 operands"),
        ("x.real", "column 2"),
        ("__import__('os')", "calls '__import__'"),
    ],
)
def test_mistakes_are_named(device, text, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        device.evaluate(text, x=1)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("x+" * 3000 + "x", "length"),
        ("(" * 999 + "x" + ")" * 999, "depth"),
        ("-" * 999 + "x", "depth"),
    ],
    ids=["long", "nested", "signs"],
)
def test_limits(device, text, limit):
    with pytest.raises(neonrpc.LimitExceeded, match=limit):
        device.evaluate(text, x=1)
