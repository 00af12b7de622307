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

ROWS = 1 << 14
CONVERGED = 1e-7  # the gain in log likelihood that another step promises
NEAR = 1e-3  # a gain for each row, below which the information hardly changes
SLOW = 0.05  # the share of the last step's gain, above which it has changed too much


class _Point(NamedTuple):
    values: Tensor  # cutpoints, then weights
    log_likelihood: Tensor
    gradient: Tensor


class Regression:
    """Maximizes the log likelihood less l2/2 |weights|^2, in float64, on these `columns` of x.

    A column that repeats earlier ones is aliased: it keeps a weight of zero and is not counted.
    A level that nobody used gets one imagined row, or its cutpoints would not be finite.

    Most of a step's work is the information, so near the optimum an earlier one is kept. It may
    be that of the `start`, a fit that has all these columns.
    """

    information: Tensor

    def __init__(
        self,
        x: Tensor,
        rating: Tensor,
        head: OrdinalHead,
        l2: float = 0.0,
        columns: Tensor | None = None,
        start: "Regression | None" = None,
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
        self.rows, self.converged, self._gain = len(x), False, math.inf
        if start is None:
            self.head.start(rating)
            values = torch.cat([self.head.cutpoints(), x.new_zeros(len(self.columns))])
            self.point = self._at(values, informed=True)
        else:
            places = self.cuts + torch.searchsorted(start.columns, self.columns)
            own = torch.cat([torch.arange(self.cuts, device=x.device), places])
            self.information = start.information[own][:, own] * (self.rows / start.rows)
            # Without a penalty, other rows may leave a column aliased that the start's do not.
            self.point = self._at(start.point.values[own], not l2 and self.rows != start.rows)
        self.penalty = torch.full_like(self.point.values, l2)
        self.penalty[: self.cuts] = 0
        self.free = _independent(self.information + self.penalty.diag())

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
        self._at(self.point.values, informed=True)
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
        last, gain = self._gain, (slope @ move).item() / 2
        informed, self._gain = gain > min(NEAR * self.rows, SLOW * last), gain
        for halvings in range(20 if gain > CONVERGED else 0):
            values = point.values + move / 2**halvings
            if (values[: self.cuts].diff() > 0).all():
                tried = self._at(values, informed)
                if self._objective(tried) > self._objective(point):
                    self.point = tried
                    return
        self.converged = True

    def _objective(self, point: _Point) -> Tensor:
        return point.log_likelihood - self.penalty @ point.values.square() / 2

    def _curvature(self) -> Tensor:
        return (self.information + self.penalty.diag())[self.free][:, self.free]

    def _at(self, values: Tensor, informed: bool) -> _Point:
        """If `informed`, it also renews the information."""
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

            gradient = torch.cat([spread(*slopes).sum(1), -slopes.sum(0) @ x])
            if not informed:
                return log_p.sum(), gradient
            cuts = spread(own[0], mixed) @ lower + spread(mixed, own[1]) @ upper
            cross = -spread(own[0] + mixed, own[1] + mixed) @ x
            weights = (x.T * (own.sum(0) + 2 * mixed)) @ x
            rows = [torch.cat([cuts, cross], 1), torch.cat([cross.T, weights], 1)]
            return log_p.sum(), gradient, torch.cat(rows)

        parts = zip(*parallel_map(sums, self.pieces), strict=True)
        log_likelihood, gradient, *information = (torch.stack(part).sum(0) for part in parts)
        if informed:
            [self.information] = information
        return _Point(values, log_likelihood, gradient)


def _independent(information: Tensor) -> Tensor:
    """The parameters whose column is not a combination of the columns before it."""
    rest, free = information.clone(), []
    for n, whole in enumerate(information.diagonal().tolist()):
        if rest[n, n] > 1e-9 * whole:
            free.append(n)
            rest[n:, n:] -= rest[n:, n, None] * rest[n, n:] / rest[n, n]
    return torch.tensor(free, device=information.device)
