"""Heads turn a score into a loss, a prediction and the probability of every level."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from starcast.data.scale import Scale
from starcast.errors import require
from starcast.models.links import LINKS, edge_terms, log_between, quick_log_between
from starcast.threads import parallel_map, pieces

LEVEL_RATINGS = 15.0  # imagined at each level, to steady a new user's own cutpoints
NOISE_PRIOR = 20.0  # the precision of log(noise) about 0, which matters for a few dozen rows


class Score(NamedTuple):
    """A scorer's output, one value a pair. `variance` multiplies that of the head's noise."""

    mean: Tensor
    variance: Tensor | None = None

    def take(self, rows: Tensor | slice) -> "Score":
        return Score(self.mean[rows], None if self.variance is None else self.variance[rows])


class Head(nn.Module, ABC):
    """P(rating <= level j) = F((cutpoint_j - score) / deviation), for a discrete scale.

    `user` holds each pair's user index, for heads whose cutpoints differ between users.
    """

    noise: Tensor  # the scale of the noise, which training leaves alone

    def __init__(self, scale: Scale, link: str) -> None:
        super().__init__()
        require(link in LINKS, f"head.link must be one of {[*LINKS]}: {link}")
        self.scale, self.link = scale, link
        self.register_buffer("noise", torch.tensor(1.0))

    @abstractmethod
    def start(self, rating: Tensor) -> None:
        """Set the parameters so that a score of zero describes these ratings."""

    def refit(self, score: Tensor, rating: Tensor) -> None:
        """Move the parameters of the loss toward their best values for these fixed scores."""

    @torch.no_grad()
    def calibrate(self, score: Score, rating: Tensor) -> None:
        """Set `noise` to its most likely value, for rows that the scorer was not trained on."""
        self.noise.fill_(1)
        for _ in range(2):  # Newton's method on its logarithm, which pulls the edges inward
            terms = edge_terms(LINKS[self.link], *self.edges(score, rating, None))
            slope, curvature = (own.sum() for own in terms.along(-terms.edges))
            step = (slope - NOISE_PRIOR * self.noise.log()) / (curvature + NOISE_PRIOR)
            self.noise.mul_(step.clamp(-0.3, 0.3).exp())

    def adapt(self, score: Score, rating: Tensor, user: Tensor, earlier: Tensor) -> None:
        """Fit what the head has for each user, who has so many `earlier` ratings besides."""

    def derivatives(
        self, score: Score, rating: Tensor, user: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The log likelihood's slope in each score, and minus its curvature."""
        terms = edge_terms(LINKS[self.link], *self.edges(score, rating, user))
        return terms.along(-1 / self.deviation(score))

    @torch.enable_grad()
    def loss_slopes(self, scores: Tensor) -> Tensor:
        """d loss / d score for every level at each of these scores: shape [levels, scores]."""
        ratings = torch.linspace(
            self.scale.low, self.scale.high, self.scale.levels, device=scores.device
        )
        grid = scores.repeat(len(ratings)).requires_grad_()
        loss = self.loss(Score(grid), ratings.repeat_interleave(len(scores), output_size=len(grid)))
        return torch.autograd.grad(loss.sum(), grid)[0].view(len(ratings), -1)

    @torch.no_grad()
    def unit(self) -> float:
        """1 / sqrt(Fisher information of one rating) at a score of zero, just after `start`."""
        zero = self.noise.new_zeros(1)
        information = (self.probabilities(Score(zero)) @ self.loss_slopes(zero).square()).item()
        return max(information, 0.05) ** -0.5

    def ceiling(self, mean: Tensor, variances: list[Tensor], user: Tensor) -> Tensor:
        """The highest prediction for scores up to `mean`, with a variance between these."""
        return self.predict(Score(mean), user)

    def facts(self) -> dict[str, Any]:
        """For an export's head.json."""
        facts = {"link": self.link, "scale": asdict(self.scale)}
        if not self.scale.levels:
            return facts
        return facts | {
            "levels": self.scale.values.tolist(),
            "cutpoints": self.cutpoints().tolist(),
        }

    @abstractmethod
    def cutpoints(self, user: Tensor | None = None) -> Tensor:
        """Shape [levels - 1], or [pairs, levels - 1]."""

    @abstractmethod
    def loss(self, score: Score, rating: Tensor) -> Tensor:
        """What training minimizes, for each pair."""

    @abstractmethod
    def predict(self, score: Score, user: Tensor | None = None) -> Tensor:
        """The predicted rating, within the scale."""

    def level(self, rating: Tensor) -> Tensor:
        """Each rating's level, counted from 0."""
        return self.scale.level(rating).long()

    def deviation(self, score: Score) -> Tensor:
        """The scale of the noise, for each pair."""
        if score.variance is None:
            return self.noise.expand_as(score.mean)
        return self.noise * score.variance.sqrt()

    def _standardized(self, score: Score, user: Tensor | None) -> Tensor:
        return (self.cutpoints(user) - score.mean[:, None]) / self.deviation(score)[:, None]

    def edges(
        self,
        score: Score,
        rating: Tensor,
        user: Tensor | None,
        deviation: Tensor | float | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The standardized cutpoints below and above each rating; infinite at the scale's ends."""
        level, last = self.level(rating)[:, None], self.scale.levels - 1
        cutpoints = self.cutpoints(user).expand(level.shape[0], -1)
        unit = self.deviation(score) if deviation is None else deviation

        def edge(index: Tensor) -> Tensor:
            return (cutpoints.gather(1, index)[:, 0] - score.mean) / unit

        lower = edge((level - 1).clamp_(min=0)).masked_fill(level[:, 0] == 0, -math.inf)
        return lower, edge(level.clamp(max=last - 1)).masked_fill(level[:, 0] == last, math.inf)

    def exceedance(self, score: Score, user: Tensor | None = None) -> Tensor:
        """P(rating > level j): shape [pairs, levels - 1]."""
        return LINKS[self.link].survival(self._standardized(score, user))

    def liking(self, score: Score, user: Tensor | None = None) -> Tensor:
        """P(rating >= `scale.liked`), for each pair."""
        gap = self._liked_edge(user) - score.mean
        return LINKS[self.link].survival(gap / self.deviation(score))

    def _liked_edge(self, user: Tensor | None) -> Tensor:
        level = int(self.scale.level(np.float64(self.scale.liked)))
        return self.cutpoints(user)[..., level - 1]

    def probabilities(self, score: Score, user: Tensor | None = None) -> Tensor:
        """Shape [pairs, levels]."""
        edges = pad(self._standardized(score, user), (1, 0), value=-math.inf)
        edges = pad(edges, (0, 1), value=math.inf)
        return log_between(LINKS[self.link], edges[:, :-1], edges[:, 1:]).exp()

    def log_likelihood(self, score: Score, rating: Tensor, user: Tensor | None = None) -> Tensor:
        """log P(rating), for each pair."""
        return quick_log_between(LINKS[self.link], *self.edges(score, rating, user))


class OrdinalHead(Head):
    """The cumulative-link model. It predicts the expected rating.

    Cutpoints are a first value plus positive gaps, so they are always in order. `user_cutpoints`,
    shape [user rows, levels - 1], takes their place if a solver has set it.
    """

    user_cutpoints: Tensor | None

    def __init__(self, scale: Scale, link: str | None = None) -> None:
        super().__init__(scale, link or "logit")
        require(
            scale.levels,
            f"the ordinal head needs a discrete scale, not {scale}; "
            "use head=gaussian or set data.scale=[low,high,step]",
        )
        self.first_and_log_gaps = nn.Parameter(torch.zeros(scale.levels - 1))
        self.register_buffer("user_cutpoints", None)

    @classmethod
    def shaped_like(
        cls, state: Mapping[str, Tensor], scale: Scale, **arguments: Any
    ) -> "OrdinalHead":
        head = cls(scale, **arguments)
        head.user_cutpoints = state.get("user_cutpoints")
        return head

    def cutpoints(self, user: Tensor | None = None) -> Tensor:
        if user is not None and self.user_cutpoints is not None:
            return self.user_cutpoints.index_select(0, user)
        raw = self.first_and_log_gaps
        return torch.cat([raw[:1], raw[1:].exp()]).cumsum(0)

    @torch.no_grad()
    def set_cutpoints(self, cutpoints: Tensor) -> None:
        self.first_and_log_gaps.copy_(torch.cat([cutpoints[:1], cutpoints.diff().log()]))

    def start(self, rating: Tensor) -> None:
        levels = self.scale.levels
        counts = torch.stack(
            parallel_map(lambda p: self.level(p).bincount(minlength=levels), pieces(rating))
        ).sum(0)
        # A little weight on every level keeps one that nobody used possible.
        counts = counts.double() + max(0.5, len(rating) * 1e-5)
        self.set_cutpoints(LINKS[self.link].quantile(counts.cumsum(0)[:-1] / counts.sum()))

    @torch.no_grad()
    def refit(self, score: Tensor, rating: Tensor) -> None:
        """One step of Fisher scoring, with the information taken from per-rating gradients."""
        slopes = edge_terms(LINKS[self.link], *self._plain_edges(Score(score), rating)).slopes
        raw, level = self.first_and_log_gaps, self.level(rating)[:, None]
        by_edge = score.new_zeros(len(score), self.scale.levels + 1)
        by_edge.scatter_(1, torch.cat([level, level + 1], 1), slopes.T)
        jacobian = pad(raw[1:].exp(), (1, 0), value=1).expand(len(raw), -1).tril()
        gradients = by_edge[:, 1:-1] @ jacobian
        information = gradients.T @ gradients + torch.eye(len(raw), device=raw.device)
        step = torch.linalg.solve_ex(information, gradients.sum(0)).result
        raw.add_(step.clamp(-0.5, 0.5))
        raw[1:].clamp_(min=-9)

    def adapt(self, score: Score, rating: Tensor, user: Tensor, earlier: Tensor) -> None:
        """Widen a user's gaps for the levels they use more than expected, and narrow the rest."""
        cutpoints, levels = self.user_cutpoints, self.scale.levels
        if cutpoints is None:
            return
        expected = -self.exceedance(score, user).diff()
        observed = (
            self.level(rating)[:, None] == torch.arange(1, levels - 1, device=user.device)
        ).float()
        start = (LEVEL_RATINGS + earlier[:, None] / levels).expand(-1, levels - 2)
        used, due = (start.index_add(0, user, counts) for counts in (observed, expected))
        moved = pad((cutpoints.diff() * used / due).cumsum(1), (1, 0))
        near = pad(used, (1, 0)) + pad(used, (0, 1))
        cutpoints.copy_(moved + ((cutpoints - moved) * near).sum(1, True) / near.sum(1, True))

    def ceiling(self, mean: Tensor, variances: list[Tensor], user: Tensor) -> Tensor:
        # The chance of passing a cutpoint is monotone in the variance, though their sum is not.
        scores = [Score(mean, own) for own in variances] or [Score(mean)]
        chances = [self.exceedance(score, user) for score in scores]
        return self.expectation(torch.stack(chances).amax(0))

    def loss(self, score: Score, rating: Tensor) -> Tensor:
        return -log_between(LINKS[self.link], *self._plain_edges(score, rating))

    def _plain_edges(self, score: Score, rating: Tensor) -> tuple[Tensor, Tensor]:
        """With a `noise` of 1, so that calibrating does not change the objective."""
        return self.edges(
            score, rating, None, 1 if score.variance is None else score.variance.sqrt()
        )

    def predict(self, score: Score, user: Tensor | None = None) -> Tensor:
        return self.expectation(self.exceedance(score, user))

    def expectation(self, exceedance: Tensor) -> Tensor:
        return (self.scale.low + self.scale.step * exceedance.sum(1)).clamp(max=self.scale.high)


class GaussianHead(Head):
    """rating = mean + spread * (score + noise * N(0, 1)), with a squared-error loss.

    `mean` and `spread` are those of the training ratings, so scores do not depend on the scale's
    units. On a discrete scale a level's probability is the mass between the midpoints around it.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, scale: Scale) -> None:
        super().__init__(scale, "probit")
        for name, value in {"mean": 0.0, "spread": 1.0}.items():
            self.register_buffer(name, torch.tensor(value))

    def start(self, rating: Tensor) -> None:
        self.mean.copy_(rating.mean())
        squares = parallel_map(lambda part: (part - self.mean).square_().sum(), pieces(rating))
        spread = (torch.stack(squares).sum() / len(rating)).sqrt()
        self.spread.copy_(spread.clamp(min=(self.scale.high - self.scale.low) / 1000))

    @torch.no_grad()
    def calibrate(self, score: Score, rating: Tensor) -> None:
        squares = (self.target(rating) - score.mean).square()
        squares = squares if score.variance is None else squares / score.variance
        self.noise.copy_(squares.mean().sqrt().clamp(min=1e-3))

    def target(self, rating: Tensor) -> Tensor:
        """The standardized rating."""
        return (rating - self.mean).div_(self.spread)

    def cutpoints(self, user: Tensor | None = None) -> Tensor:
        steps = torch.arange(self.scale.levels - 1, device=self.mean.device, dtype=self.mean.dtype)
        return self.target(self.scale.low + (steps + 0.5) * self.scale.step)

    def derivatives(
        self, score: Score, rating: Tensor, user: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        weight = self.deviation(score) ** -2
        return (self.target(rating) - score.mean) * weight, weight

    def unit(self) -> float:
        return 1.0

    def facts(self) -> dict[str, Any]:
        return super().facts() | {name: value.item() for name, value in self.named_buffers()}

    def _liked_edge(self, user: Tensor | None) -> Tensor:
        if self.scale.levels:
            return super()._liked_edge(user)
        return self.target(torch.full_like(self.mean, self.scale.liked))

    def loss(self, score: Score, rating: Tensor) -> Tensor:
        return (self.target(rating) - score.mean).square() / 2

    def predict(self, score: Score, user: Tensor | None = None) -> Tensor:
        return (self.mean + self.spread * score.mean).clamp(self.scale.low, self.scale.high)

    def log_likelihood(self, score: Score, rating: Tensor, user: Tensor | None = None) -> Tensor:
        """log P(rating) on a discrete scale, the log density on a continuous one."""
        if self.scale.levels:
            return super().log_likelihood(score, rating)
        deviation = self.deviation(score)
        normalizer = deviation * self.spread * math.sqrt(2 * math.pi)
        return -self.loss(score, rating) / deviation**2 - normalizer.log()


class ClickHead(Head):
    """For data without ratings, where every item is liked as much as any other."""

    def __init__(self, scale: Scale) -> None:
        super().__init__(scale, "probit")
        require(not scale.rated, "head=clicks is for data.columns.rating=false")

    def start(self, rating: Tensor) -> None:
        """There is nothing to learn."""

    def cutpoints(self, user: Tensor | None = None) -> Tensor:
        return self.noise.new_zeros(0)

    def loss(self, score: Score, rating: Tensor) -> Tensor:
        return torch.zeros_like(score.mean)

    def predict(self, score: Score, user: Tensor | None = None) -> Tensor:
        return torch.ones_like(score.mean)

    liking = predict


def head_for(scale: Scale, link: str | None = None) -> Head:
    """Ordinal on a discrete scale, and Gaussian on a continuous one, which has no link."""
    if not scale.rated:
        return ClickHead(scale)
    return OrdinalHead(scale, link) if scale.levels or link else GaussianHead(scale)
