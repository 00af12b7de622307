"""Cumulative-link regression by Newton's method: P(y <= level j) = F(cutpoint_j - x . weights)."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from starcast.models.heads import OrdinalHead, Score
from starcast.models.links import LINKS, edge_terms
from starcast.threads import parallel_map, spans

ROWS = 1 << 13
CONVERGED = 1e-7  # the gain in log likelihood that another step promises


class _Point(NamedTuple):
    values: Tensor  # cutpoints, then weights
    log_likelihood: Tensor
    gradient: Tensor
    information: Tensor


class Regression:
    """Maximizes the log likelihood less l2/2 |weights|^2, in float64, on these `columns` of x.

    A column that repeats earlier ones is aliased: it keeps a weight of zero and is not counted.
    A level that nobody used gets one imagined row, or its cutpoints would not be finite.
    """

    def __init__(
        self,
        x: Tensor,
        rating: Tensor,
        head: OrdinalHead,
        l2: float = 0.0,
        columns: Tensor | None = None,
        start: Tensor | None = None,
    ) -> None:
        self.head, self.cuts = (
            copy.deepcopy(head).double().requires_grad_(False),
            head.scale.levels - 1,
        )
        self.columns = torch.arange(x.shape[1], device=x.device) if columns is None else columns
        self.pieces = [(x[rows], rating[rows]) for rows in spans(len(x), ROWS)]
        unused = head.level(rating).bincount(minlength=self.cuts + 1) == 0
        if unused.any():
            levels = torch.as_tensor(head.scale.values).to(rating)[unused]
            self.pieces.append((x.mean(0).expand(len(levels), -1), levels))
        if start is None:
            self.head.start(rating)
            start = torch.cat([self.head.cutpoints(), x.new_zeros(len(self.columns))])
        self.penalty = torch.full_like(start, l2)
        self.penalty[: self.cuts] = 0
        self.point, self.converged = self._at(start), False
        self.free = _independent(self.point.information + self.penalty.diag())

    @property
    def cutpoints(self) -> Tensor:
        return self.point.values[: self.cuts]

    @property
    def weights(self) -> Tensor:
        return self.point.values[self.cuts :]

    @property
    def log_likelihood(self) -> float:
        return self.point.log_likelihood.item()

    @property
    def aic(self) -> float:
        return 2 * len(self.free) - 2 * self.log_likelihood

    def standard_errors(self) -> Tensor:
        """Of the cutpoints, then the weights, from the observed information. NaN if aliased."""
        errors = torch.full_like(self.point.values, math.nan)
        errors[self.free] = torch.linalg.inv(self._curvature()).diagonal().sqrt()
        return errors

    def likelihood_ratio(self, nested: "Regression") -> tuple[float, int, float]:
        """The test of this model against one inside it: statistic, degrees of freedom, p-value."""
        statistic = max(2 * (self.log_likelihood - nested.log_likelihood), 0)
        degrees = len(self.free) - len(nested.free)
        halves = torch.tensor([degrees, statistic], dtype=torch.float64) / 2
        return statistic, degrees, torch.special.gammaincc(*halves).item() if degrees > 0 else 1.0

    def predict(self, x: Tensor) -> Tensor:
        self.head.set_cutpoints(self.cutpoints)
        return self.head.predict(Score(x[:, self.columns].double() @ self.weights))

    def fit(self, steps: int) -> "Regression":
        for _ in range(steps):
            self.step()
        return self

    def step(self) -> None:
        """One Newton step, halved until it keeps the cutpoints in order and gains something."""
        if self.converged:
            return
        point, move = self.point, torch.zeros_like(self.penalty)
        slope = point.gradient - self.penalty * point.values
        move[self.free] = torch.linalg.solve(self._curvature(), slope[self.free])
        for halvings in range(20 if slope @ move / 2 > CONVERGED else 0):
            values = point.values + move / 2**halvings
            if (values[: self.cuts].diff() > 0).all():
                tried = self._at(values)
                if self._objective(tried) > self._objective(point):
                    self.point = tried
                    return
        self.converged = True

    def _objective(self, point: _Point) -> Tensor:
        return point.log_likelihood - self.penalty @ point.values.square() / 2

    def _curvature(self) -> Tensor:
        return (self.point.information + self.penalty.diag())[self.free][:, self.free]

    def _at(self, values: Tensor) -> _Point:
        head, link = self.head, LINKS[self.head.link]
        head.set_cutpoints(values[: self.cuts])

        def sums(piece: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
            x, rating = piece[0].index_select(1, self.columns).double(), piece[1]
            edges = head.edges(Score(x @ values[self.cuts :]), rating, None)
            log_p, _, slopes, own, mixed = edge_terms(link, *edges)
            hot = one_hot(head.level(rating), self.cuts + 1).double()
            lower, upper = hot[:, 1:], hot[:, :-1]

            def spread(below: Tensor, above: Tensor) -> Tensor:
                return lower.T * below + upper.T * above

            cuts = spread(own[0], mixed) @ lower + spread(mixed, own[1]) @ upper
            cross = -spread(own[0] + mixed, own[1] + mixed) @ x
            weights = (x.T * (own.sum(0) + 2 * mixed)) @ x
            gradient = torch.cat([spread(*slopes).sum(1), -slopes.sum(0) @ x])
            rows = [torch.cat([cuts, cross], 1), torch.cat([cross.T, weights], 1)]
            return log_p.sum(), gradient, torch.cat(rows)

        parts = zip(*parallel_map(sums, self.pieces), strict=True)
        return _Point(values, *(torch.stack(part).sum(0) for part in parts))


def _independent(information: Tensor) -> Tensor:
    """The parameters whose column is not a combination of the columns before it."""
    rest, free = information.clone(), []
    for n, whole in enumerate(information.diagonal().tolist()):
        if rest[n, n] > 1e-9 * whole:
            free.append(n)
            rest[n:, n:] -= rest[n:, n, None] * rest[n, n:] / rest[n, n]
    return torch.tensor(free, device=information.device)
