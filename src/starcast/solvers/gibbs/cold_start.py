"""Parameters for users and items that have no ratings."""

import torch
from torch import Tensor

from starcast.models.linalg import cross, times
from starcast.solvers.gibbs.assembly import Rows
from starcast.solvers.gibbs.features import normalizer

RIDGE = 20  # in rows


class ColdStart:
    """Predicts rows that have no ratings from their content alone, by ridge regression.

    The chain's prior means cannot, because they also rest on who rated what.
    """

    def __init__(self, rows: Rows, counts: Tensor) -> None:
        self.rated, self.weight = rows.rated, counts.sqrt() / counts.sqrt().sum()
        self.content = None
        if rows.content:
            scaled = [b * normalizer(b) for b in rows.content]
            content = torch.cat(scaled, 1)
            self.content = content - self.weight @ content[self.rated]
            self.content[-1] = 0  # the row for unknown ids
            self.weighted = self.content[self.rated] * self.weight[:, None]
            gram = cross(self.weighted, self.content[self.rated])
            gram.diagonal().add_(RIDGE * self.weight.square().sum())
            self.inverse = torch.linalg.inv_ex(gram).inverse

    def fill(self, table: Tensor, values: Tensor) -> Tensor:
        """Write `values` into the rated rows and predict the rest; return the error variance."""
        table[:] = mean = self.weight @ values
        if self.content is not None:
            table += times(self.content, self.inverse @ cross(self.weighted, values - mean))
        missed = self.weight @ (table[self.rated, 0] - values[:, 0]).square()
        table[self.rated] = values
        return missed
