"""Long runs of random numbers in Numba, by SplitMix64 (Steele, Lea and Flood, 2014).

Each is a hash of its place, so the loops vectorize: they are several times faster than PyTorch's.
"""

import numpy as np

from starcast.kernels.cpu_normal import F, erfinv
from starcast.kernels.simd import kernel

U = np.uint64


@kernel
def numbers(seed: int, count: int, normal: bool) -> np.ndarray:
    """Uniform between 0 and 1, which are both left out; or standard normal."""
    words = np.empty((count + 1) // 2, U)
    for n in range(U(len(words))):
        z = U(seed) + n * U(0x9E3779B97F4A7C15)
        z = (z ^ (z >> U(30))) * U(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> U(27))) * U(0x94D049BB133111EB)
        # Each half becomes the bits of a float32 from 1 to 2.
        words[n] = (z ^ (z >> U(31))) & U(0x007FFFFF007FFFFF) | U(0x3F8000003F800000)
    out = words.view(F)[:count]
    for n in range(U(count)):
        centred = out[n] - F(1.5)
        out[n] = erfinv(F(2) * centred) * F(2**0.5) if normal else max(centred + F(0.5), F(2**-24))
    return out
