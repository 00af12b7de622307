"""The objective that `sgd` and `autograd` share, and the point they both start from.

    sum over ratings of [ loss + l2_user/2 |p|^2 + l2_item/2 |q|^2 + l1_user |p|_1 + l1_item |q|_1 ]
      + l2_row/2 (|P|^2 + |Q|^2) + l2_bias/2 (|b_user|^2 + |b_item|^2 + |b_year|^2 + |b_genre|^2)

Penalties are stated for scores in standard units: a bias is divided by the head's `unit` and a
factor by its square root. So one value has about the same effect under every head and scale.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from starcast.errors import require_at_least
from starcast.models.factorization import Factorization
from starcast.models.heads import GaussianHead, Head, OrdinalHead, Score
from starcast.models.model import Batch
from starcast.solvers.base import Problem
from starcast.threads import parallel_map

SAMPLE = 1 << 14  # training ratings that the head is refitted on


@dataclass
class Penalty:
    l2_user: float
    l2_item: float
    l1_user: float
    l1_item: float
    l2_row: float
    l2_bias: float

    def __post_init__(self) -> None:
        require_at_least(0, "solver", **{k: getattr(self, k) for k in Penalty.__annotations__})


class Costs(NamedTuple):
    """One side's penalties, in the units of the parameters."""

    l2: float
    l1: float
    row: float
    bias: float


def costs(penalty: Penalty, unit: float) -> tuple[Costs, Costs]:
    """For the users and for the items."""
    once = penalty.l2_row / unit, penalty.l2_bias / unit**2
    return (
        Costs(penalty.l2_user / unit, penalty.l1_user / unit**0.5, *once),
        Costs(penalty.l2_item / unit, penalty.l1_item / unit**0.5, *once),
    )


def total_penalty(
    scorer: Factorization, sides: tuple[Costs, Costs], counts: tuple[Tensor, Tensor]
) -> Tensor:
    """Everything in the objective but the loss."""
    biases = (scorer.user_bias, scorer.item_bias, scorer.year_bias, scorer.genre_bias)
    total = sides[0].bias / 2 * torch.cat(biases).square().sum()
    tables = (scorer.user_factors, scorer.item_factors)
    for factors, cost, count in zip(tables, sides, counts, strict=True):
        total = total + (factors.square().sum(1) * (cost.l2 * count + cost.row)).sum() / 2
        if cost.l1:
            total = total + (factors.abs().sum(1) * (cost.l1 * count)).sum()
    return total


@torch.enable_grad()
def loss_slopes(head: OrdinalHead, scores: Tensor) -> Tensor:
    """d loss / d score for every level at each of these scores: shape [levels, scores]."""
    ratings = torch.linspace(
        head.scale.low, head.scale.high, head.scale.levels, device=scores.device
    )
    grid = scores.repeat(len(ratings)).requires_grad_()
    loss = head.loss(Score(grid), ratings.repeat_interleave(len(scores), output_size=len(grid)))
    return torch.autograd.grad(loss.sum(), grid)[0].view(len(ratings), -1)


@torch.no_grad()
def score_unit(head: Head) -> float:
    """1 / sqrt(Fisher information of one rating) at a score of zero, for a head just started."""
    if isinstance(head, GaussianHead):
        return 1.0
    assert isinstance(head, OrdinalHead)
    zero = head.first_and_log_gaps.new_zeros(1)
    information = (head.probabilities(Score(zero)) @ loss_slopes(head, zero).square()).item()
    return max(information, 0.05) ** -0.5


@torch.no_grad()
def refit_head(problem: Problem, sample: Batch) -> None:
    """Fit the head to the current scores of a sample of the training ratings."""
    if isinstance(problem.model.head, OrdinalHead):
        problem.model.head.refit(problem.model.scores(sample).mean, sample.rating)


def randomize_factors(
    problem: Problem, scorer: Factorization, counts: tuple[Tensor, Tensor], deviation: float
) -> None:
    """Rows without ratings stay at zero, so that they add nothing to a score."""

    def fill(side: int) -> None:
        factors = (scorer.user_factors, scorer.item_factors)[side].data
        factors.normal_(0, deviation, generator=problem.generator(0, side))
        factors *= counts[side][:, None] > 0

    parallel_map(fill, range(2))


class ContentBiases:
    """Splits each item's total bias into year, genres and a remainder, at the least penalty.

    Without item biases there is no remainder, and the total is projected with `weight`.
    """

    def __init__(self, scorer: Factorization, weight: Tensor) -> None:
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
            self.factor, (self.weighted @ total).double()[:, None], upper=False
        )
        weights = torch.linalg.solve_triangular(self.factor.T, half, upper=True)[:, 0]
        scorer.year_bias.copy_(weights[: len(scorer.year_bias)])
        scorer.genre_bias.copy_(weights[len(scorer.year_bias) :])
        content = scorer.content_bias()
        scorer.item_bias.copy_((total - content) * self.rated * scorer.item_bias.requires_grad)
        return content
