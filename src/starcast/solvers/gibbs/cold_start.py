"""Parameters for users and items that have no ratings."""

from collections.abc import Callable

import torch
from torch import Tensor

from starcast.models.linalg import summed, times
from starcast.solvers.gibbs.assembly import Rows
from starcast.solvers.gibbs.features import normalizer

RIDGE = 20  # in rows


class ColdStart:
    """Predicts rows that have no ratings from their content alone, by ridge regression.

    The chain's prior means cannot, because they also rest on who rated what.
    """

    def __init__(self, rows: Rows, counts: Tensor) -> None:
        self.unrated = rows.unrated
        self.rated, self.weight = rows.rated, counts.sqrt() / counts.sqrt().sum()
        self.content = None
        if rows.content:
            scaled = [b * normalizer(b) for b in rows.content]
            content = torch.cat(scaled, 1)
            self.content = content - self.weight @ content[self.rated]
            self.content[-1] = 0  # the row for unknown ids
            gram = self._cross(lambda rows: self.content[rows])  # type: ignore[index]
            gram.diagonal().add_(RIDGE * self.weight.square().sum())
            self.inverse = torch.linalg.inv_ex(gram).inverse

    def _cross(self, values: Callable[[Tensor], Tensor]) -> Tensor:
        """The weighted products of the rated rows' content with their values."""

        def part(span: slice) -> Tensor:
            assert self.content is not None
            rows = self.rated[span]
            return (self.content[rows] * self.weight[span, None]).T @ values(rows)

        return summed(part, self.rated)

    def fill(self, table: Tensor) -> Tensor:
        """Predict the unrated rows from the rated; return the first column's error variance."""
        weight = torch.zeros_like(table[:, 0]).index_copy_(0, self.rated, self.weight)
        mean = weight @ table
        if self.content is None:
            table[self.unrated] = mean
            return weight @ (table[:, 0] - mean[0]).square()
        slopes = self.inverse @ self._cross(lambda rows: table[rows] - mean)
        table[self.unrated] = mean + times(self.content[self.unrated], slopes)
        return weight @ (table[:, 0] - mean[0] - times(self.content, slopes[:, :1])[:, 0]).square()
