"""The elementwise functions, with the number of operands that each takes."""

ARITY = {
    "exp": 1,
    "log": 1,
    "sin": 1,
    "cos": 1,
    "tanh": 1,
    "sigmoid": 1,
    "relu": 1,
    "sqrt": 1,
    "abs": 1,
    "neg": 1,
    "add": 2,
    "sub": 2,
    "mul": 2,
    "div": 2,
    "pow": 2,
    "minimum": 2,
    "maximum": 2,
    "fma": 3,
}
