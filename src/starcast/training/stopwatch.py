"""Where a run's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class Stopwatch:
    """Sums seconds by name. Time inside a nested block counts for the inner name only."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds = dict.fromkeys(("fit", "watch", "kernel", "validation", "write", "log"), 0.0)
        self._names: list[str] = []
        self._since = 0.0

    def _settle(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        now = time.perf_counter()
        if self._names:
            self.seconds[self._names[-1]] += now - self._since
        self._since = now

    def read(self, name: str) -> float:
        self._settle()
        return self.seconds[name]

    def report(self) -> dict[str, float]:
        return {f"{name}_seconds": seconds for name, seconds in self.seconds.items()}

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        self._settle()
        depth = len(self._names)
        self._names.append(name)
        try:
            yield
        finally:
            self._settle()
            del self._names[depth:]
