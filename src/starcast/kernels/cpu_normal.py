"""erf and its inverse for Numba, without calls or branches, so that loops over them vectorize."""

import numpy as np

from starcast.kernels.reference_ratings import erfinv_terms
from starcast.kernels.simd import inlined

F = np.float32
EDGE = F(1 - np.finfo(F).eps)  # the largest argument of the inverse
# Abramowitz and Stegun, 7.1.28: erf = 1 - polynomial^-16, to within 3e-7.
_ERF = tuple(
    map(F, (4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 4.22820123e-2, 7.05230784e-2, 1))
)


_INVERSE = tuple(map(F, erfinv_terms()))


@inlined
def erf(x: np.float32) -> np.float32:
    size, p = min(abs(x), F(4.5)), F(0)
    for term in _ERF:
        p = p * size + term
    for _ in range(4):
        p *= p
    return np.copysign(F(1) - F(1) / p, x)


@inlined
def log(x: np.float32) -> np.float32:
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
    t, p = np.sqrt(abs(log((F(1) - x) * (F(1) + x)))) * F(0.5) - F(1), F(0)
    for term in _INVERSE:
        p = p * t + term
    return p * x
