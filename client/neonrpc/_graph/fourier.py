"""What the Fourier operator means, in float64, for folding constants and for checks."""

import numpy as np

from .._contract.operators import Fourier
from .._contract.tensors import Array


def fourier(rule: Fourier, x: Array) -> Array:
    x = x.astype(float)
    if rule.real and not rule.inverse:
        y = np.fft.rfft(x)
    else:
        numbers = x[..., 0] + 1j * x[..., 1]
        if rule.real:
            return np.fft.irfft(numbers, rule.length, norm="forward")
        y = np.fft.ifft(numbers, norm="forward") if rule.inverse else np.fft.fft(numbers)
    return np.stack([y.real, y.imag], -1)
