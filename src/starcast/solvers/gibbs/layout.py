"""Training ratings grouped by user or by item, and cut into shards of whole rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from starcast.kernels.interface import GibbsKernel, Groups, Runs
from starcast.solvers.gibbs.ordering import stable_order
from starcast.threads import parallel_map
from starcast.world import Route, World

CPU_SHARDS = 1 << 18, 1 << 19  # ratings: enough that threads seldom wait for the interpreter
CUDA_SCRATCH = 450e6  # bytes that the update of a shard may take on a GPU


def narrowed(index: Tensor, size: int) -> Tensor:
    """Indices below `size` in the smallest type. They are widened a shard at a time."""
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
    def runs(self) -> Runs:
        """Rows are counted within the shard."""
        return Runs(self.groups.starts, self.narrow_row)

    def regrouped(self, first: int, sizes: Tensor) -> "Shard":
        """The same ratings in other consecutive groups, numbered from `first`."""
        return self._replace(
            rows=slice(first, first + len(sizes)),
            groups=self.groups._replace(starts=pad(sizes.cumsum(0), (1, 0))),
            narrow_row=narrowed(torch.repeat_interleave(sizes.int()), len(sizes)),
        )


class Layout:
    """One side of the ratings. Rows are numbered among those that have ratings.

    A process holds the ratings of its own `shards`, which are at `span` among all. The caller
    fills in `other`, their rows on the other side. CPU shards depend on the data alone, so threads
    and processes do not change the result.
    """

    def __init__(self, counts: Tensor, kernel: GibbsKernel, world: World) -> None:
        self.counts, self.world = counts, world
        starts = costs = pad(counts.cumsum(0), (1, 0))
        self.size = int(starts[-1])
        wanted = 2 * math.ceil(self.size / CPU_SHARDS[self.size > 1 << 22] / 2)
        if counts.is_cuda:
            costs = pad((counts * kernel.SCRATCH[0] + kernel.SCRATCH[1]).cumsum(0), (1, 0))
            wanted = world.size * math.ceil(int(costs[-1]) / CUDA_SCRATCH / world.size)
        marks = torch.arange(wanted + 1, device=counts.device) * costs[-1] // wanted
        edges = torch.searchsorted(costs, marks).unique()
        rows, ratings = edges.tolist(), starts[edges].tolist()
        shares = [world.share(len(rows) - 1, rank) for rank in range(world.size)]
        self.owned = [slice(rows[share.start], rows[share.stop]) for share in shares]
        own = shares[world.rank]
        self.span = slice(first := ratings[own.start], ratings[own.stop])
        self.other = counts.new_empty(self.span.stop - first, dtype=torch.int32)
        self.shards = []
        for number, n in enumerate(range(own.start, own.stop)):
            part, at = slice(*rows[n : n + 2]), slice(ratings[n] - first, ratings[n + 1] - first)
            groups = Groups.of(counts[part], self.other[at], kernel.PIECE)
            index = narrowed(torch.repeat_interleave(counts[part].int()), part.stop - part.start)
            self.shards.append(Shard(number, part, at, groups, index))

    def each(self, work: Callable[[Shard], None]) -> None:
        parallel_map(work, self.shards)

    def route(self, row: Tensor) -> Route:
        """Takes ratings to the processes that own these rows."""
        sizes = torch.tensor([own.stop - own.start for own in self.owned], device=row.device)
        return Route(self.world, torch.repeat_interleave(sizes), row)

    def exchange(self, *tables: Tensor) -> None:
        self.world.exchange([(table, self.owned) for table in tables])


class Transposition:
    """From a value for each rating listed by user, to the same listed by item.

    `route` brings the values to the items' processes, and `order` sorts what arrives.
    """

    def __init__(self, users: Layout, items: Layout) -> None:
        self.route = items.route(users.other)
        self.order = stable_order(self.route(users.other))

    def __call__(self, values: Tensor) -> Tensor:
        return self.route(values).index_select(0, self.order)
