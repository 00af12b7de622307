"""CPU parallelism whose result does not depend on the number of threads.

PyTorch splits a sum by its thread count, which changes the rounding. Here PyTorch gets one thread,
and work is cut into pieces that depend on the data alone.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Let PyTorch use `count` threads inside the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def workers(device: torch.device) -> Iterator[None]:
    """Hand PyTorch's threads to `parallel_map` inside the block. A GPU needs none."""
    count = torch.get_num_threads()
    if device.type != "cpu" or count == 1:
        yield
        return
    with (
        torch_threads(1),
        ThreadPoolExecutor(count, "starcast", torch.set_num_threads, (1,)) as pool,
    ):
        token = _pool.set(pool)
        try:
            yield
        finally:
            _pool.reset(token)


def parallel_map(function: Callable[[Piece], Result], pieces: Iterable[Piece]) -> list[Result]:
    """`function` of each piece, in order; on the worker threads if there are any."""
    pool, pieces = _pool.get(), list(pieces)
    return list((pool.map if pool and len(pieces) > 1 else map)(function, pieces))


def pieces(values: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Parts of a long vector whose temporaries stay in the CPU's cache; or that fill a GPU."""
    return values.split(1 << (22 if values.is_cuda else 17))


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(count)`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
