"""The grid: every combination, in order."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from starcast.errors import require
from starcast.sweeps.results import Points, unfinished
from starcast.sweeps.space import Space


class Grid:
    def __init__(self, space: Space) -> None:
        for key, override in space.swept.items():
            require(override.is_discrete_sweep(), f"{key}: an interval needs sweep=tpe")
        values = product(*(override.sweep_string_iterator() for override in space.swept.values()))
        self.points: Points = {
            n: dict(zip(space.swept, v, strict=True)) for n, v in enumerate(values)
        }

    def batches(self, folder: Path) -> Iterator[list[int]]:
        """The numbers of the trials still to run."""
        if pending := unfinished(folder, self.points):
            yield pending
