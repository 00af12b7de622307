"""Fitting the head's noise level on rows that the scorer has not been trained on.

Those are the validation rows. Without any, a few training rows are set aside until near the end.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from starcast.models.model import Batch
from starcast.solvers.base import Problem

ROWS = 4096  # they tell the noise to about 1%
SHARE = 32  # at most one training row in so many is set aside
LEAST_ROWS = 16


class Calibration:
    """`aside` is the positions of the training rows to hold back, if any."""

    def __init__(self, problem: Problem, may_set_aside: bool = True) -> None:
        self.problem, unseen, count = problem, problem.unseen, problem.size // SHARE
        self.aside = torch.zeros(0, dtype=torch.int64, device=problem.device)
        if unseen and unseen.size >= LEAST_ROWS:
            self.rows = unseen.take(slice(None, None, -(-unseen.size // ROWS)))
        elif may_set_aside and count >= LEAST_ROWS:
            self.aside = problem.sample_rows(min(count, ROWS), 3)
            self.rows = problem.take(self.aside)
        else:
            self.rows = problem.sample(ROWS)

    def update(self) -> None:
        model = self.problem.model
        model.head.calibrate(model.scores(self.rows), self.rows.rating)

    @contextmanager
    def others(self) -> Iterator[Batch]:
        """The other training rows, for the length of the block.

        Copying them all would take a tenth of a short fit, so the last ones fill the gaps.
        """
        train, aside = self.problem.train, self.problem.dataset.own_rows(self.aside)
        tail = torch.arange(size := train.size - len(aside), train.size, device=aside.device)
        gaps, fillers = aside[aside < size], tail[~torch.isin(tail, aside)]
        columns = [(column, column[gaps]) for column in train if column is not None]
        try:
            for column, _ in columns:
                column[gaps] = column[fillers]
            yield train.take(slice(size))
        finally:
            for column, before in columns:
                column[gaps] = before
