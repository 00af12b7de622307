"""Whether two models differ: a bootstrap over users, with the same draws for both.

Every metric is a function of sums over users. Where those are many, they are drawn in groups.
"""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from starcast.evaluation.concordance import pair_counts
from starcast.evaluation.full import BINS, decisions
from starcast.evaluation.metrics import Forecast

DRAWS, GROUPS, LEVEL = 2000, 2048, 0.95
ROWWISE = ("rmse", "mae", "nll")
type Sums = np.ndarray  # [groups, 1 + terms]: a count, and what is divided by it


def summed(group: np.ndarray, size: int, values: np.ndarray | Tensor) -> Sums:
    values = values.detach().cpu().numpy() if isinstance(values, Tensor) else values
    group = group.astype(np.intp, copy=False)
    return np.stack([np.bincount(group, own, size) for own in (None, values)], 1)


def rating_sums(
    name: str, forecast: Forecast, group: np.ndarray, size: int, person: np.ndarray | None = None
) -> Sums:
    """`group` is each row's, among `size`. `person` tells unknown users apart, for `fcp`."""
    if name in ROWWISE:
        if name == "nll":
            return summed(group, size, -forecast.log_likelihood)
        error = forecast.prediction - forecast.rating
        return summed(group, size, error.square() if name == "rmse" else error.abs())
    if name == "fcp":
        assert person is not None
        columns = [person, *(own.cpu().numpy() for own in (forecast.rating, forecast.prediction))]
        rows = np.split(
            group.argsort(kind="stable"), np.bincount(group, minlength=size).cumsum()[:-1]
        )
        return np.array([pair_counts(*(c[own] for c in columns))[::-1] for own in rows], float)
    chance, outcome, cell = decisions(forecast.head, forecast.scores, forecast.batch)
    gap, cuts = chance - outcome, chance.shape[1]
    if name == "rps":
        return summed(group, size, gap.square().mean(1))
    cells = cuts * BINS
    cell = cell.cpu().numpy() + group[:, None] * cells
    gaps = np.bincount(cell.ravel(), gap.cpu().numpy().ravel(), size * cells).reshape(size, -1)
    return np.column_stack([np.bincount(group, minlength=size) * cuts, gaps])


def value(name: str, totals: np.ndarray) -> np.ndarray:
    """From sums over the groups."""
    with np.errstate(invalid="ignore", divide="ignore"):
        terms = totals[..., 1:] / totals[..., :1]
    total = (np.abs(terms) if name == "ece" else terms).sum(-1)
    return np.sqrt(total) if name == "rmse" else total


class Bootstrap:
    def __init__(self, groups: int) -> None:
        drawn = np.random.default_rng(0).integers(groups, size=(DRAWS, groups))
        drawn += np.arange(DRAWS)[:, None] * groups
        self.counts = (
            np.bincount(drawn.ravel(), minlength=drawn.size).reshape(DRAWS, -1).astype(float)
        )

    def differences(self, name: str, first: Sums, others: Iterable[Sums]) -> np.ndarray:
        """[others, 3]: each one's metric less the first's, and the ends of its interval."""
        drawn, whole, found = value(name, self.counts @ first), value(name, first.sum(0)), []
        for own in others:
            gaps = value(name, self.counts @ own) - drawn
            gaps = gaps[~np.isnan(gaps)]
            ends = (
                np.quantile(gaps, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]) if len(gaps) else [np.nan] * 2
            )
            found.append([value(name, own.sum(0)) - whole, *ends])
        return np.array(found, float).reshape(-1, 3)
