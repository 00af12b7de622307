"""The features that a row's prior mean is a linear function of."""

from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from starcast.models.linalg import (
    MAX_VALUES,
    POWER_ITERATIONS,
    Incidence,
    cross,
    leading_directions,
    row_spans,
)
from starcast.solvers.gibbs.layout import Layout, Shard

RATINGS_PER_DIMENSION = 600  # fewer do not pay for the time that a dimension takes


def normalizer(block: Tensor) -> Tensor:
    """What gives the rows of a block a mean squared length of one."""
    return (
        torch.cat([block[rows].square().sum(1) for rows in row_spans(block)])
        .mean()
        .clamp(min=1e-6)
        .rsqrt()
    )


class Design(NamedTuple):
    """Blocks of features side by side. The weights of one block share a learned variance."""

    matrix: Tensor
    gram: Tensor
    membership: Tensor  # [columns, blocks], one-hot
    scales: list[Tensor]  # what each block was multiplied by

    @classmethod
    def of(cls, blocks: list[Tensor]) -> "Design":
        scales = [normalizer(block) for block in blocks]
        matrix = torch.cat(blocks, 1)
        matrix *= torch.cat([s.expand(b.shape[1]) for b, s in zip(blocks, scales, strict=True)])
        ones = (matrix.new_ones(block.shape[1], 1, dtype=torch.float64) for block in blocks)
        return cls(matrix, cross(matrix, matrix), torch.block_diag(*ones), scales)


def year_steps(years: int, device: torch.device) -> Tensor:
    """[years + 1, years]: "this year or later" indicators, so b_year is a random walk.

    They are centred over the years, and the last row, for a missing year, is zero.
    """
    steps = torch.ones(years, years, device=device).tril()
    return torch.cat([steps - steps.mean(0), steps.new_zeros(1, years)])


def activity(counts: Tensor) -> Tensor:
    """How many ratings a row has, as a standardized logarithm and its square."""
    log = counts.float().log()
    log = (log - log.mean()) / log.std(correction=0).clamp(min=0.1)
    return torch.stack([log, (log.square() - 1) / 2], 1)


def _sum_over_ratings(layout: Layout, other: Tensor) -> Tensor:
    sums = other.new_empty(len(layout.counts), other.shape[1])

    def one(shard: Shard) -> None:
        index, starts = shard.groups.other, shard.groups.starts.int()
        sums[shard.rows] = torch.nn.functional.embedding_bag(index, other, starts[:-1], mode="sum")

    layout.each(one)
    layout.exchange(sums)
    return sums


def implicit_features(
    users: Layout, items: Layout, dimensions: int, seed: int
) -> tuple[list[Tensor], list[Tensor]]:
    """Each side's indicators of who rated what, reduced to their leading singular directions.

    With R the 0/1 matrix of who rated what and D the counts, the directions are those of
    D^-1/4 R D^-1/4, and a row's features are scaled by its count^-1/2. They come in blocks that
    double in size, so weaker ones can be shrunk more.
    """
    supported = max(users.size // RATINGS_PER_DIMENSION, 16)
    affordable = MAX_VALUES // (len(users.counts) + len(items.counts))
    size = min(dimensions, supported, affordable, len(users.counts), len(items.counts))
    if not size:
        return [], []
    sides = [Incidence(side.counts, partial(_sum_over_ratings, side)) for side in (users, items)]
    found = list[Tensor]()
    for own in islice(
        leading_directions(sides[0], sides[1], size, seed), 2 * POWER_ITERATIONS - 2, None
    ):
        found.append(
            (own.basis * own.root.float()).mul_(sides[len(found)].counts[:, None] ** -0.25)
        )
        del own
    edges = [edge for edge in (4, 8, 16, 32, 64, 128, 256, 512) if edge < size]
    by_user, by_item = (list(side.sub_(side.mean(0)).tensor_split(edges, 1)) for side in found)
    return by_user, by_item
