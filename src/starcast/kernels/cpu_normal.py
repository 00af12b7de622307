"""erf and its inverse for Numba, without calls or branches, so that loops over them vectorize."""

import numpy as np
import torch
from numpy.polynomial import Polynomial

from starcast.kernels.simd import inlined

F = np.float32
EDGE = F(1 - np.finfo(F).eps)  # the largest argument of the inverse
# Abramowitz and Stegun, 7.1.28: erf = 1 - polynomial^-16, to within 3e-7.
_ERF = tuple(
    map(F, (4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 4.22820123e-2, 7.05230784e-2, 1))
)


def _inverse_terms() -> tuple[np.float32, ...]:
    """erfinv(x) / x as a polynomial in sqrt(-log(1 - x^2)) / 2 - 1, from the highest power."""
    root = 2 + 2 * np.cos(np.pi * (np.arange(200) + 0.5) / 200)
    x = np.sqrt(-np.expm1(-(root**2)))
    ratio = torch.from_numpy(x).erfinv().numpy() / x
    return tuple(map(F, Polynomial.fit(root, ratio, 14, [0, 4]).coef[::-1]))


_INVERSE = _inverse_terms()


@inlined
def erf(x: np.float32) -> np.float32:
    size, p = min(abs(x), F(4.5)), F(0)
    for term in _ERF:
        p = p * size + term
    for _ in range(4):
        p *= p
    return np.copysign(F(1) - F(1) / p, x)


@inlined
def _log(x: np.float32) -> np.float32:
    """From the exponent's bits, and the series of atanh for a mantissa near 1."""
    bits = F(x).view(np.int32)
    exponent = np.int32((bits - np.int32(0x3F3504F3)) >> np.int32(23))
    mantissa = np.int32(bits - (exponent << np.int32(23))).view(F)
    z = (mantissa - F(1)) / (mantissa + F(1))
    series = F(2) + z * z * (F(2 / 3) + z * z * (F(2 / 5) + z * z * F(2 / 7)))
    return z * series + F(exponent) * F(0.69314718)


@inlined
def erfinv(x: np.float32) -> np.float32:
    x = min(max(x, -EDGE), EDGE)
    t, p = np.sqrt(abs(_log((F(1) - x) * (F(1) + x)))) * F(0.5) - F(1), F(0)
    for term in _INVERSE:
        p = p * t + term
    return p * x
