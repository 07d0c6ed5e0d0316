"""What the extension checks for itself."""

import ast
from pathlib import Path

import numpy as np
import pytest

from neonrpc._contract.tensors import FLOAT16, FLOAT32, INT32, UINT8
from neonrpc_server import backend
from neonrpc_server.backend import native


def test_the_stub_declares_just_what_is_bound():
    stub = ast.parse(Path(backend.__file__).with_name("_native.pyi").read_text())
    declared = {each.name for each in stub.body if isinstance(each, ast.FunctionDef | ast.ClassDef)}
    assert declared | {"BACKEND"} == {name for name in vars(native) if not name.startswith("_")}


@pytest.mark.parametrize(
    ("step", "types"),
    [
        (lambda: native.softmax_step(1, 4, 1), (FLOAT32, FLOAT32)),
        (lambda: native.cast_step(UINT8, FLOAT32, (4,), [(1,)]), (UINT8, FLOAT32)),
        (lambda: native.take_step(FLOAT32, 1, 4, 1, 2), (FLOAT32, INT32, FLOAT32)),
        (
            lambda: native.lookup_step((1, False, False, (4,), 1, 2, UINT8, INT32)),
            (UINT8, INT32, UINT8),
        ),
        (lambda: native.pack_step((1, 2, 2), (0, 2, 1), FLOAT16), (FLOAT32, FLOAT16)),
    ],
)
def test_a_step_refuses_an_operand_of_another_type_of_any_size(step, types):
    def add(given, declared):
        program = native.Program(1, [(dtype, 4096) for dtype in given], [], 1 << 16)
        program.add(step(), [(number, 0, dtype) for number, dtype in enumerate(declared)], 0)

    add(types, types)
    for place, dtype in enumerate(types):
        wrong = (*types[:place], INT32 if dtype == FLOAT32 else FLOAT32, *types[place + 1 :])
        for declared in (wrong, types):
            with pytest.raises(RuntimeError, match="wrong type"):
                add(wrong, declared)


def test_a_call_refuses_an_array_of_another_type():
    program = native.Program(1, [(FLOAT32, 16)] * 2, [], 0)
    program.add(native.softmax_step(1, 4, 1), [(0, 0, FLOAT32), (1, 0, FLOAT32)], 0)
    call = native.Callable(program, [(FLOAT32, (4,))] * 2, (1, 1, 0), None)
    assert call.run(native.Context(1), (np.zeros(4, FLOAT32),))[0].tolist() == [0.25] * 4
    with pytest.raises(RuntimeError, match="wrong type"):
        call.run(native.Context(1), (np.zeros(4, INT32),))
