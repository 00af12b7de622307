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


class Shard(NamedTuple):
    number: int
    rows: slice
    ratings: slice
    groups: Groups
    row: Tensor  # of each rating, counted within the shard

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
            index = torch.repeat_interleave(counts[rows].int())
            self.shards.append(Shard(number, rows, ratings, groups, index))

    def each(self, work: Callable[[Shard], None]) -> None:
        """Run `work` on this process's shards."""
        parallel_map(work, self.shards[self.world.share(len(self.shards))])

    def exchange_rows(self, *tables: Tensor) -> None:
        for table in tables:
            self.world.exchange(table, [shard.rows for shard in self.shards])

    def exchange_ratings(self, values: Tensor) -> None:
        self.world.exchange(values, [shard.ratings for shard in self.shards])
