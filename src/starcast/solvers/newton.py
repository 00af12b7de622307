"""Newton's method, for the neighbour hybrid."""

from dataclasses import dataclass

import torch

from starcast.errors import require_at_least
from starcast.models.heads import OrdinalHead
from starcast.models.neighbours import Neighbours
from starcast.models.regression import Regression
from starcast.solvers.base import Problem, Solver


@dataclass
class NewtonSettings:
    name: str
    steps: int
    l2: float

    def __post_init__(self) -> None:
        require_at_least(1, "solver", steps=self.steps)
        require_at_least(0, "solver", l2=self.l2)


class Newton(Solver):
    """One epoch, whose steps do nothing once the fit has converged."""

    epochs = 1
    overfits = False
    kernels = "numba"
    remedy = "raise solver.l2"

    @torch.no_grad()
    def __init__(self, problem: Problem, settings: NewtonSettings) -> None:
        super().__init__(problem)
        scorer, head, train = problem.model.scorer, problem.model.head, problem.train
        assert isinstance(scorer, Neighbours) and isinstance(head, OrdinalHead)
        self.scorer, self.head, self.steps_per_epoch = scorer, head, settings.steps
        regressors = scorer.regressors(train.user, train.item)
        self.regression = Regression(regressors, train.rating, head, settings.l2)

    def step(self, epoch: int, index: int) -> None:
        self.regression.step()

    @torch.no_grad()
    def end_epoch(self, epoch: int) -> None:
        self.scorer.weights.copy_(self.regression.weights)
        self.head.set_cutpoints(self.regression.cutpoints)
