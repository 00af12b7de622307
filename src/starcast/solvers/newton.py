"""Newton's method, for the neighbour hybrid."""

from dataclasses import dataclass
from typing import Any, cast

import torch

from starcast.errors import require, require_at_least
from starcast.models.heads import Head, OrdinalHead
from starcast.models.neighbours import Neighbours
from starcast.models.regression import Regression
from starcast.solvers.base import Problem, Solver


@dataclass
class NewtonSettings:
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
    Settings = NewtonSettings

    @classmethod
    def require(
        cls, settings: dict[str, Any], scorer: Any, head: Head, device: torch.device
    ) -> None:
        require(scorer is Neighbours, "model=neighbours and solver=newton only work together")
        require(type(head) is OrdinalHead, "model=neighbours needs head=ordinal")

    @classmethod
    def lasting(cls, settings: dict[str, Any], epochs: int) -> dict[str, int]:
        require(
            epochs == 1, "solver=newton has one epoch; set solver.steps, not trainer.max_epochs"
        )
        return {}

    @torch.no_grad()
    def __init__(self, problem: Problem, **arguments: Any) -> None:
        super().__init__(problem)
        settings, train = NewtonSettings(**arguments), problem.train
        scorer, head = cast(Neighbours, problem.model.scorer), cast(OrdinalHead, problem.model.head)
        self.scorer, self.head, self.steps_per_epoch = scorer, head, settings.steps
        regressors = scorer.regressors(train.user, train.item)
        self.regression = Regression(regressors, train.rating, head, settings.l2)

    def step(self, epoch: int, index: int) -> None:
        self.regression.step()

    @torch.no_grad()
    def end_epoch(self, epoch: int) -> None:
        self.scorer.weights.copy_(self.regression.weights)
        self.head.set_cutpoints(self.regression.cutpoints)
