"""CPU parallelism whose result does not depend on the number of threads.

PyTorch splits a sum by its thread count, which changes the rounding. Here PyTorch gets one thread,
and work is cut into pieces that depend on the data alone. Reading data does not import PyTorch.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Let PyTorch use `count` threads inside the block."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def pooled(count: int, *start: Any) -> Iterator[None]:
    """Give `parallel_map` so many threads inside the block. Each first calls `start`."""
    with ThreadPoolExecutor(count, "starcast", *start) as pool:
        token = _pool.set(pool if count > 1 else None)
        try:
            yield
        finally:
            _pool.reset(token)


@contextmanager
def workers(device: torch.device | None = None) -> Iterator[None]:
    """Hand PyTorch's threads to `parallel_map` inside the block. A GPU needs none."""
    import torch

    count = torch.get_num_threads()
    if (device and device.type != "cpu") or count == 1:
        yield
        return
    with torch_threads(1), pooled(count, torch.set_num_threads, (1,)):
        yield


@contextmanager
def meanwhile(work: Callable[[], object], possible: bool = True) -> Iterator[None]:
    """Do some work on another thread during the block; or first, where that is not `possible`."""
    if not possible:
        work()
        yield
        return
    # After each short call that leaves the interpreter, a thread would wait 5 ms for its turn.
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(work)
            yield
            job.result()
    finally:
        sys.setswitchinterval(before)


def parallel_map[Piece, Result](
    function: Callable[[Piece], Result], pieces: Iterable[Piece]
) -> list[Result]:
    """`function` of each piece, in order; on the worker threads if there are any."""
    pool, pieces = _pool.get(), list(pieces)
    return list((pool.map if pool and len(pieces) > 1 else map)(function, pieces))


def parallel_steps(function: Callable[[int], object], needs: Sequence[Sequence[int]]) -> None:
    """Call `function(n)` for each step n, as soon as the earlier steps `needs[n]` are done."""
    done, steps = [Event() for _ in needs], iter(range(len(needs)))

    def work(_: int) -> None:
        for n in steps:
            try:
                for earlier in needs[n]:
                    done[earlier].wait()
                function(n)
            finally:
                done[n].set()

    parallel_map(work, range(sum(not own for own in needs)))


def pieces(values: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Parts of a long vector whose temporaries stay in the CPU's cache; or that fill a GPU."""
    return values.split(1 << (22 if values.is_cuda else 17))


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(count)`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
