"""Minibatch training with any `torch.optim` optimizer, for any scorer."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from starcast.errors import StarcastError, require, require_at_least
from starcast.models.factorization import Factorization
from starcast.solvers import objective
from starcast.solvers.base import Problem, Solver
from starcast.solvers.calibration import Calibration

BATCHES = 64
JOINED = 0.3
BATCH_LIMITS = (256, 1 << 18)
OPTIMIZERS = {
    name.lower(): kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "SparseAdam")  # gradients are dense
}


@dataclass
class AutogradSettings(objective.Penalty):
    name: str
    epochs: int
    patience: int | None
    lr: float
    init: float
    batch_size: int | None
    optimizer: str
    options: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(
            1, "solver", epochs=self.epochs, patience=self.patience, batch_size=self.batch_size
        )
        require_at_least(1e-12, "solver", lr=self.lr, init=self.init)
        require(
            self.optimizer.lower() in OPTIMIZERS,
            f"solver.optimizer must be one of {', '.join(OPTIMIZERS)}, not {self.optimizer}",
        )


class Autograd(Solver):
    """Minimizes the objective divided by the number of ratings; lr falls linearly to zero.

    Processes split each batch between them, so their number does not change the result.
    """

    def __init__(self, problem: Problem, settings: AutogradSettings) -> None:
        super().__init__(problem)
        size, scorer = problem.train.size, problem.model.scorer
        self.settings, self.epochs = settings, settings.epochs
        automatic = min(max(math.ceil(size / BATCHES), BATCH_LIMITS[0]), BATCH_LIMITS[1])
        self.steps_per_epoch = math.ceil(size / (settings.batch_size or automatic))
        # Rows that are set aside join in for the last epochs.
        self.joining = int((problem.last_epoch or self.epochs) * (1 - JOINED))
        self.calibration = Calibration(problem, self.joining > 0)
        unit = objective.score_unit(problem.model.head)
        self.costs, self.counts = objective.costs(settings, unit), problem.counts()
        self.content = None
        if isinstance(scorer, Factorization):
            objective.randomize_factors(problem, scorer, self.counts, settings.init * unit**0.5)
            if scorer.item_bias.requires_grad:
                self.content = objective.ContentBiases(scorer, self.counts[1])
        self._optimizer = self._build_optimizer()
        self._batches: tuple[Tensor, ...] = ()

    def _build_optimizer(self) -> torch.optim.Optimizer:
        name, options = self.settings.optimizer, self.settings.options
        learned = [p for p in self.problem.model.parameters() if p.requires_grad]
        try:
            return OPTIMIZERS[name.lower()](learned, lr=self.settings.lr, **options)
        except (TypeError, ValueError, RuntimeError) as error:
            raise StarcastError(f"solver.optimizer={name}, solver.options: {error}") from error

    def optimizer(self) -> torch.optim.Optimizer:
        return self._optimizer

    def step(self, epoch: int, index: int) -> Tensor:
        problem, model = self.problem, self.problem.model
        if index == 0:
            generator = problem.generator(1, epoch)
            order = torch.randperm(problem.train.size, generator=generator, device=problem.device)
            if epoch < self.joining and len(self.calibration.aside):
                order = order[~torch.isin(order, self.calibration.aside)]
            self._batches = order.tensor_split(self.steps_per_epoch)
        for group in self._optimizer.param_groups:
            group["lr"] = self.settings.lr * (
                1 - (epoch + index / self.steps_per_epoch) / self.epochs
            )

        rows = self._batches[index]
        batch = problem.train.take(rows[problem.world.share(len(rows))])
        loss = model.head.loss(model(batch), batch.rating).sum() * (
            problem.world.size / max(len(rows), 1)
        )
        if isinstance(model.scorer, Factorization):
            penalty = objective.total_penalty(model.scorer, self.costs, self.counts)
            loss = loss + penalty / problem.train.size
        return loss

    def end_epoch(self, epoch: int) -> None:
        # Only the penalty tells item, year and genre biases apart: too flat a slope to descend.
        if self.content:
            self.content.split()
        if epoch < self.joining or not len(self.calibration.aside):
            self.calibration.update()
