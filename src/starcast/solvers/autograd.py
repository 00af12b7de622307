"""Minibatch training with any `torch.optim` optimizer, for any scorer."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from starcast.errors import require, require_at_least
from starcast.models.contracts import Penalized, Regularized
from starcast.models.heads import Head
from starcast.solvers import objective
from starcast.solvers.base import Problem
from starcast.solvers.calibration import Calibration
from starcast.solvers.descent import Descent, DescentSettings

BATCHES = 64
BATCH_LIMITS = (256, 1 << 18)
JOINED = 0.3  # the share of the epochs, at the end, that includes the rows set aside


@dataclass
class AutogradSettings(objective.Penalty, DescentSettings):
    init: float

    def __post_init__(self) -> None:
        objective.Penalty.__post_init__(self)
        DescentSettings.__post_init__(self)
        require_at_least(1e-12, "solver", init=self.init)


class Autograd(Descent):
    """Minimizes the objective divided by the number of ratings.

    Without a scheduler the learning rate falls linearly to zero. Each process takes the rows of a
    batch that it holds, so their number does not change the result.
    """

    Settings = AutogradSettings

    @classmethod
    def require(
        cls, settings: dict[str, Any], scorer: Any, head: Head, device: torch.device
    ) -> None:
        whole = getattr(scorer, "takes_whole_batches", False)
        require(not whole, "this scorer is too slow for minibatches; use solver=newton")

    def __init__(self, problem: Problem, **arguments: Any) -> None:
        super().__init__(problem)
        self.settings = settings = AutogradSettings(**arguments)
        size, scorer, self.epochs = problem.size, problem.model.scorer, settings.epochs
        automatic = min(max(math.ceil(size / BATCHES), BATCH_LIMITS[0]), BATCH_LIMITS[1])
        self.steps_per_epoch = math.ceil(size / (settings.batch_size or automatic))
        self.joining = int((problem.last_epoch or self.epochs) * (1 - JOINED))
        self.calibration = Calibration(problem, self.joining > 0)
        self.regularizer = None
        if isinstance(scorer, Regularized):
            unit, generators = problem.model.head.unit(), [problem.generator(0, n) for n in (0, 1)]
            self.regularizer = scorer.regularizer(objective.costs(settings, unit), problem.counts())
            self.regularizer.start(settings.init * unit**0.5, generators)
        self._penalties = [own for own in (self.regularizer, scorer) if isinstance(own, Penalized)]
        self.optimize([p for p in problem.model.parameters() if p.requires_grad])

    def step(self, epoch: int, index: int) -> Tensor:
        problem, model = self.problem, self.problem.model
        if self.advance(epoch, index):
            self._start(epoch)
        rows, size = self._batches[index]
        batch = problem.train.take(rows)
        losses = model.head.loss(model(batch), batch.rating)
        loss = losses.sum() if batch.weight is None else (losses * batch.weight).sum()
        loss = loss * (problem.world.size / max(size, 1))
        return sum((own.penalty() / problem.size for own in self._penalties), loss)

    def _start(self, epoch: int) -> None:
        problem, aside = self.problem, self.calibration.aside
        generator = problem.generator(1, epoch)
        order = torch.randperm(
            problem.size, generator=generator, device=problem.device, dtype=torch.int32
        )
        if epoch < self.joining and len(aside):
            order = order[~torch.isin(order, aside)]
        self._batches = [
            (problem.dataset.own_rows(rows).long(), len(rows))
            for rows in order.tensor_split(self.steps_per_epoch)
        ]

    def end_epoch(self, epoch: int) -> None:
        if self.regularizer:
            self.regularizer.settle()
        if epoch < self.joining or not len(self.calibration.aside):
            self.calibration.update()
