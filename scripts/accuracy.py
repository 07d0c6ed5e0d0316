"""Sweep every float32 through each unary function, sample pow, and print the worst errors."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import neonrpc
from neonrpc._contract.tensors import Array
from neonrpc._verify.reference import FUNCTIONS, ulp_error, wide

UNARY = ("exp", "log", "sin", "cos", "tanh", "sigmoid", "sqrt", "relu", "abs", "neg")
BLOCK = 1 << 15  # small enough for NumPy's temporaries to stay in the cache
PARTS = 256
Worst = tuple[float, list[float]]


def worst_of(device: neonrpc.Device, name: str, *operands: Array) -> Worst:
    """The largest error among results that are not correctly rounded, with its input."""
    got = getattr(device, name)(*operands)
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name][0](*wide(*operands))
        differs = got.view(np.uint32) != exact.astype(np.float32).view(np.uint32)
    suspects = np.flatnonzero(differs & ~(np.isnan(got) & np.isnan(exact)))
    if len(suspects) == 0:
        return 0, []
    got, exact = got[suspects], exact[suspects]
    errors = np.where(np.signbit(got) == np.signbit(exact), ulp_error(got, exact), np.inf)
    return float(errors.max()), [float(operand[suspects[errors.argmax()]]) for operand in operands]


def pow_operands(random: np.random.Generator, kind: int) -> list[Array]:
    anywhere = random.integers(0, 2**32, (2, BLOCK), np.uint32).view(np.float32)
    near_one = (1 + random.uniform(-0.5, 1, BLOCK) * 2.0 ** -random.integers(0, 24)).astype(
        np.float32
    )
    if kind == 4:  # small exponents, which take a path of their own
        pair = 2 ** random.normal(0, 2, BLOCK), random.uniform(-17, 17, BLOCK)
        return [operand.astype(np.float32) for operand in pair]
    x = [anywhere[0], np.abs(anywhere[0]), near_one, -near_one][kind]
    with np.errstate(all="ignore"):
        # Exponents that spread the results over the whole range, subnormals and overflow included.
        y = (random.uniform(-152, 130, BLOCK) / np.log2(np.abs(x))).astype(np.float32)
        return [x, [anywhere[1], y, y, np.rint(y)][kind]]


def sweep(name: str, stride: int, part: int) -> Worst:
    device, random = neonrpc.local(threads=1), np.random.default_rng(part)
    starts = range(part * 2**32 // PARTS, (part + 1) * 2**32 // PARTS, BLOCK * stride)
    if name == "pow":
        return max(
            worst_of(device, name, *pow_operands(random, i % 5)) for i in range(len(starts) // 4)
        )
    offsets = np.arange(BLOCK, dtype=np.uint32) * np.uint32(stride)
    return max(
        worst_of(device, name, (offsets + np.uint32(start)).view(np.float32)) for start in starts
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=[*UNARY, "pow"])
    parser.add_argument("--stride", type=int, default=1, help="take every Nth input, up to 127")
    options = parser.parse_args()
    failed = False
    with ProcessPoolExecutor() as pool:
        for name in options.functions:
            error, where = max(pool.map(partial(sweep, name, options.stride), range(PARTS)))
            failed |= error > FUNCTIONS[name][1]
            found = (
                f"{error:.3f} ULP at {', '.join(f'{x:.9g}' for x in where)}"
                if where
                else "correctly rounded"
            )
            print(f"{name:8} bound {FUNCTIONS[name][1]:<4} {found}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
