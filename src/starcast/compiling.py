"""How the Numba kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A kernel that releases the GIL. It is cached if Numba finds a folder that it may write to."""

    def decorate(function: Callable[..., Any]) -> Any:
        kernel = njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):
            kernel.enable_caching()
        return kernel

    return decorate
