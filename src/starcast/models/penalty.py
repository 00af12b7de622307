"""The factorization's penalty, and the split of an item's bias that makes it least."""

from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from starcast.models.contracts import Costs
from starcast.threads import parallel_map


class Tables(Protocol):
    """The parts of a `Factorization` that the penalty is on."""

    user_factors: nn.Parameter
    item_factors: nn.Parameter
    user_bias: nn.Parameter
    item_bias: nn.Parameter
    year_bias: nn.Parameter
    genre_bias: nn.Parameter
    item_year: Tensor
    item_genres: Tensor

    def content_bias(self) -> Tensor: ...


class FactorPenalty:
    """A `Regularizer`. `counts` are the ratings of each user row, and of each item row."""

    def __init__(
        self, scorer: Tables, costs: tuple[Costs, Costs], counts: tuple[Tensor, Tensor]
    ) -> None:
        self.scorer, self.costs, self.counts = scorer, costs, counts

    def start(self, deviation: float, generators: list[torch.Generator]) -> None:
        """Rows without ratings stay at zero, so that they add nothing to a score."""

        def fill(side: int) -> None:
            factors = (self.scorer.user_factors, self.scorer.item_factors)[side].data
            drawn = factors if factors.is_contiguous() else factors.new_empty(factors.shape)
            drawn.normal_(0, deviation, generator=generators[side])  # ten times slower with gaps
            torch.mul(drawn, self.counts[side][:, None] > 0, out=factors)

        parallel_map(fill, range(2))

    def penalty(self) -> Tensor:
        scorer = self.scorer
        biases = (scorer.user_bias, scorer.item_bias, scorer.year_bias, scorer.genre_bias)
        total = self.costs[0].bias / 2 * torch.cat(biases).square().sum()
        tables = (scorer.user_factors, scorer.item_factors)
        for factors, cost, count in zip(tables, self.costs, self.counts, strict=True):
            total = total + (factors.square().sum(1) * (cost.l2 * count + cost.row)).sum() / 2
            if cost.l1:
                total = total + (factors.abs().sum(1) * (cost.l1 * count)).sum()
        return total

    def settle(self) -> None:
        # Only the penalty tells item, year and genre biases apart: too flat a slope to descend.
        if self.scorer.item_bias.requires_grad:
            self._content.split()

    @cached_property
    def _content(self) -> "ContentBiases":
        return ContentBiases(self.scorer, self.counts[1])


class ContentBiases:
    """Splits each item's total bias into year, genres and a remainder, at the least penalty.

    Without item biases there is no remainder, and the total is projected with `weight`.
    """

    def __init__(self, scorer: Tables, weight: Tensor) -> None:
        self.scorer, self.rated = scorer, weight > 0
        years = one_hot(scorer.item_year, len(scorer.year_bias) + 1)[:, :-1]
        blocks = (
            years * scorer.year_bias.requires_grad,
            scorer.item_genres * scorer.genre_bias.requires_grad,
        )
        design = torch.cat([block.float() for block in blocks], 1)
        remainder = scorer.item_bias.requires_grad
        weight = self.rated if remainder else weight
        self.weighted = (design * weight[:, None]).T
        gram = (self.weighted @ design).double()
        gram.diagonal().mul_(1 + 1e-6).add_(remainder + 1e-9)
        self.factor = torch.linalg.cholesky_ex(gram).L

    @torch.no_grad()
    def split(self) -> Tensor:
        """Rewrite the three biases, and return the new year and genre part for each item."""
        scorer = self.scorer
        total = scorer.item_bias + scorer.content_bias()
        half = torch.linalg.solve_triangular(
            self.factor, (self.weighted @ total.float()).double()[:, None], upper=False
        )
        weights = torch.linalg.solve_triangular(self.factor.T, half, upper=True)[:, 0]
        scorer.year_bias.copy_(weights[: len(scorer.year_bias)])
        scorer.genre_bias.copy_(weights[len(scorer.year_bias) :])
        content = scorer.content_bias()
        scorer.item_bias.copy_((total - content) * self.rated * scorer.item_bias.requires_grad)
        return content
