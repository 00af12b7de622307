"""Training ratings grouped by user or by item, and cut into shards of whole rows."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from starcast.kernels.interface import Groups
from starcast.solvers.base import World
from starcast.threads import parallel_map

CPU_SHARD = 1 << 17
CUDA_SHARD = 1 << 25


def narrowed(index: Tensor, size: int) -> Tensor:
    """Indices below `size` in the smallest type. They are widened a shard at a time."""
    if index.is_cuda:
        return index.int()
    return index.to(
        torch.uint8 if size <= 1 << 8 else torch.int16 if size <= 1 << 15 else torch.int32
    )


class Shard(NamedTuple):
    number: int
    rows: slice
    ratings: slice
    groups: Groups
    narrow_row: Tensor

    @property
    def row(self) -> Tensor:
        """Of each rating, counted within the shard."""
        return self.narrow_row.int()

    def regrouped(self, first: int, sizes: Tensor) -> "Shard":
        """The same ratings in other consecutive groups, numbered from `first`."""
        return self._replace(
            rows=slice(first, first + len(sizes)),
            groups=self.groups._replace(starts=pad(sizes.cumsum(0), (1, 0))),
            narrow_row=narrowed(torch.repeat_interleave(sizes.int()), len(sizes)),
        )

    def total(self, values: Tensor) -> Tensor:
        """The sum over each row's ratings."""
        return torch.segment_reduce(values, "sum", offsets=self.groups.starts, unsafe=True)

    def spread(self, values: Tensor) -> Tensor:
        """For each rating, its row's entry in a table of all rows."""
        return values[self.rows].index_select(0, self.row)


class Layout:
    """One side of the ratings. Rows are numbered among those that have ratings.

    CPU shards depend on the data alone, so threads and processes do not change the result.
    """

    def __init__(self, counts: Tensor, other: Tensor, piece: int, world: World) -> None:
        self.counts, self.other, self.world = counts, other, world
        if counts.is_cuda:
            wanted = world.size * math.ceil(len(other) / CUDA_SHARD / world.size)
        else:
            wanted = 2 * math.ceil(len(other) / CPU_SHARD / 2)
        starts = pad(counts.cumsum(0), (1, 0))
        marks = torch.arange(wanted + 1, device=counts.device) * len(other) // wanted
        edges = torch.searchsorted(starts, marks).unique()
        bounds = list(zip(edges.tolist(), starts[edges].tolist(), strict=True))
        self.shards = []
        for number, ((row, rating), (next_row, next_rating)) in enumerate(pairwise(bounds)):
            rows, ratings = slice(row, next_row), slice(rating, next_rating)
            groups = Groups.of(counts[rows], other[ratings], piece)
            index = narrowed(torch.repeat_interleave(counts[rows].int()), next_row - row)
            self.shards.append(Shard(number, rows, ratings, groups, index))

    def each(self, work: Callable[[Shard], None]) -> None:
        """Run `work` on this process's shards."""
        parallel_map(work, self.shards[self.world.share(len(self.shards))])

    def exchange_rows(self, *tables: Tensor) -> None:
        for table in tables:
            self.world.exchange(table, [shard.rows for shard in self.shards])

    def exchange_ratings(self, values: Tensor) -> None:
        self.world.exchange(values, [shard.ratings for shard in self.shards])
