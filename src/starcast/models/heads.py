"""Heads turn a score into a loss, a prediction and the probability of every level."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from starcast.data.scale import Scale
from starcast.models.links import LINKS, log_between
from starcast.threads import pieces

NOISE_STEP = 0.1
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
        edges, link = torch.stack(self.edges(score, rating, None)), LINKS[self.link]
        tried = self.noise.log() + NOISE_STEP * torch.arange(-1, 2, device=rating.device)
        for _ in range(2):  # Newton's method on the logarithm, from differences
            scaled = edges[:, None] / tried.exp()[:, None]
            below, at, above = log_between(link, *scaled).sum(1)
            curvature = (2 * at - below - above).clamp(min=1e-6) + NOISE_PRIOR * NOISE_STEP**2
            slope = (above - below) / 2 - NOISE_PRIOR * NOISE_STEP * tried[1]
            tried += (NOISE_STEP * slope / curvature).clamp(-0.3, 0.3)
        self.noise.copy_(tried[1].exp())

    @abstractmethod
    def target(self, rating: Tensor) -> Tensor:
        """Ratings in the form that kernels take."""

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
        return ((rating - self.scale.low) / self.scale.step).round_().long()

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
        cutpoints = self.cutpoints(user).expand(len(level), -1)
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
        level = round((self.scale.liked - self.scale.low) / self.scale.step)
        return self.cutpoints(user)[..., level - 1]

    def probabilities(self, score: Score, user: Tensor | None = None) -> Tensor:
        """Shape [pairs, levels]."""
        edges = pad(self._standardized(score, user), (1, 0), value=-math.inf)
        edges = pad(edges, (0, 1), value=math.inf)
        return log_between(LINKS[self.link], edges[:, :-1], edges[:, 1:]).exp()

    def log_likelihood(self, score: Score, rating: Tensor, user: Tensor | None = None) -> Tensor:
        """log P(rating), for each pair."""
        return log_between(LINKS[self.link], *self.edges(score, rating, user))


class OrdinalHead(Head):
    """The cumulative-link model. It predicts the expected rating.

    Cutpoints are a first value plus positive gaps, so they are always in order. `user_cutpoints`,
    shape [user rows, levels - 1], takes their place if a solver has set it.
    """

    user_cutpoints: Tensor | None

    def __init__(self, scale: Scale, link: str = "logit") -> None:
        super().__init__(scale, link)
        self.first_and_log_gaps = nn.Parameter(torch.zeros(scale.levels - 1))
        self.register_buffer("user_cutpoints", None)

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
            [self.level(p).bincount(minlength=levels) for p in pieces(rating)]
        ).sum(0)
        # A little weight on every level keeps one that nobody used possible.
        counts = counts.double() + max(0.5, len(rating) * 1e-5)
        self.set_cutpoints(LINKS[self.link].quantile(counts.cumsum(0)[:-1] / counts.sum()))

    @torch.no_grad()
    def refit(self, score: Tensor, rating: Tensor) -> None:
        """One step of Fisher scoring, with the information taken from per-rating gradients."""
        with torch.enable_grad():
            edges = [e.detach().requires_grad_() for e in self._plain_edges(Score(score), rating)]
            slopes = torch.autograd.grad(log_between(LINKS[self.link], *edges).sum(), edges)
        raw, level = self.first_and_log_gaps, self.level(rating)[:, None]
        by_edge = score.new_zeros(len(score), self.scale.levels + 1)
        by_edge.scatter_(1, torch.cat([level, level + 1], 1), torch.stack(slopes, 1))
        jacobian = pad(raw[1:].exp(), (1, 0), value=1).expand(len(raw), -1).tril()
        gradients = by_edge[:, 1:-1] @ jacobian
        information = gradients.T @ gradients + torch.eye(len(raw), device=raw.device)
        step = torch.linalg.solve_ex(information, gradients.sum(0)).result
        raw.add_(step.clamp(-0.5, 0.5))
        raw[1:].clamp_(min=-9)

    def target(self, rating: Tensor) -> Tensor:
        """The level."""
        return ((rating - self.scale.low) / self.scale.step).round_()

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
        squares = [(part - self.mean).square_().sum() for part in pieces(rating)]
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
