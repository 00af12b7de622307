"""The Gibbs sampler as a solver: a step is a sweep, and an epoch is a window of the average."""

import math
from typing import Any

import torch

from starcast import kernels
from starcast.errors import require
from starcast.models.factorization import Factorization
from starcast.solvers.base import Problem, Solver
from starcast.solvers.gibbs.assembly import GibbsSettings, assemble
from starcast.solvers.gibbs.average import Average
from starcast.solvers.gibbs.draws import Draws


class Gibbs(Solver):
    """During burn-in the model is the latest window alone; after it, the average of all since."""

    overfits = False
    remedy = "try another seed, or solver=sgd"

    @torch.no_grad()
    def __init__(self, problem: Problem, settings: GibbsSettings) -> None:
        super().__init__(problem)
        scorer, head = problem.model.scorer, problem.model.head
        require(isinstance(scorer, Factorization), "this scorer needs solver=autograd")
        assert isinstance(scorer, Factorization)
        self.steps_per_epoch = settings.sweeps_per_epoch
        self.epochs = math.ceil(settings.sweeps / self.steps_per_epoch)
        self.burn_in_epochs = math.ceil(settings.burn_in / self.steps_per_epoch)
        self.kernels = kernels.resolve(settings.kernels, problem.device)
        self.chain, rows = assemble(problem, scorer, settings, kernels.load(self.kernels, "gibbs"))
        self.average = Average(self.chain, rows, scorer, head)

    @torch.no_grad()
    def step(self, epoch: int, index: int) -> None:
        sweep = epoch * self.steps_per_epoch + index
        self.chain.sweep(sweep, Draws(self.problem, sweep + 1))
        self.average.add()

    @torch.no_grad()
    def end_epoch(self, epoch: int) -> None:
        self.average.close_window(1 / max(epoch + 1 - self.burn_in_epochs, 1))

    def ratings_per_epoch(self) -> int:
        return self.steps_per_epoch * self.problem.train.size

    def state_dict(self) -> dict[str, Any]:
        return {"chain": self.chain.state_dict(), "means": self.average.means}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.chain.load_state_dict(state["chain"])
        self.average.means = {k: v.to(self.problem.device) for k, v in state["means"].items()}
