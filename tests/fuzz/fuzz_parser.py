"""Any text is either refused with a neonrpc error, or means what Python would take it to mean."""

import ast
import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["neonrpc_server.compiler.front_end"]):
    import neonrpc
    from neonrpc._contract.functions import ARITY
    from neonrpc_server.compiler.front_end.parser import Apply, parse

DEVICE = neonrpc.local(threads=1)
OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}


def postfix(node):
    match node:
        case ast.Constant(value):
            return [float(value)]
        case ast.Name(name):
            return [name]
        case ast.UnaryOp(operator, operand):
            return postfix(operand) + [Apply("neg")] * isinstance(operator, ast.USub)
        case ast.BinOp(left, operator, right):
            return [*postfix(left), *postfix(right), Apply(OPERATORS[type(operator)])]
        case ast.Call(ast.Name(name), arguments):
            return [term for argument in arguments for term in postfix(argument)] + [
                Apply(name.lower())
            ]


def try_one(data):
    text = data.decode(errors="replace")
    try:
        terms = parse(text)
    except neonrpc.Error:
        return
    variables = {term: [0.5, 2] for term in terms if isinstance(term, str)}
    assert DEVICE.evaluate(text, **variables).shape == ((2,) if variables else ())
    if not text.isascii():
        return  # Python normalises such names
    try:
        expected = postfix(ast.parse(f"({text})", mode="eval").body)
    except (SyntaxError, RecursionError, OverflowError):
        return  # such as 007, or a variable called "if"
    assert terms == expected


for function, arity in ARITY.items():
    Path(sys.argv[1], function).write_text(f"-a*{function}({', '.join('xyz'[:arity])})**2 + 1e-3/b")
warnings.simplefilter("ignore")
atheris.Setup(sys.argv, try_one)
atheris.Fuzz()
