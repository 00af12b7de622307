"""Minibatch training with any `torch.optim` optimizer, for any scorer."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from starcast.errors import StarcastError, require, require_at_least
from starcast.models.contracts import Penalized, Regularized
from starcast.models.heads import Head
from starcast.solvers import objective
from starcast.solvers.base import Problem, Solver
from starcast.solvers.calibration import Calibration

BATCHES = 64
BATCH_LIMITS = (256, 1 << 18)
JOINED = 0.3  # the share of the epochs, at the end, that includes the rows set aside
OPTIMIZERS = {
    name.lower(): kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "SparseAdam")  # gradients are dense
}
_LENGTHS = ("T_max", "total_steps", "total_iters")  # of a scheduler


@dataclass
class AutogradSettings(objective.Penalty):
    epochs: int
    patience: int | None
    lr: float
    init: float
    batch_size: int | None
    optimizer: Any  # a name in torch.optim, or what makes one from the parameters
    options: dict[str, Any]
    scheduler: Any = None  # what makes one from the optimizer

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(
            1, "solver", epochs=self.epochs, patience=self.patience, batch_size=self.batch_size
        )
        require_at_least(1e-12, "solver", lr=self.lr, init=self.init)
        require(
            not isinstance(self.optimizer, str) or self.optimizer.lower() in OPTIMIZERS,
            f"solver.optimizer must be one of {', '.join(OPTIMIZERS)}, not {self.optimizer}",
        )


class Autograd(Solver):
    """Minimizes the objective divided by the number of ratings.

    Without a scheduler the learning rate falls linearly to zero. Each process takes the rows of a
    batch that it holds, so their number does not change the result.
    """

    several_processes = weighs = True
    economy = "Lower solver.batch_size, or make the model smaller"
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
        try:
            self._optimizer, self.scheduler = self._optimize()
        except (TypeError, ValueError, RuntimeError) as error:
            raise StarcastError(
                f"the optimizer, solver.options or the scheduler: {error}"
            ) from error
        self._rates = [group["lr"] for group in self._optimizer.param_groups]
        self._epoch, self._first_rate = -1, self._rates[0]

    def _optimize(self) -> tuple[torch.optim.Optimizer, Any]:
        settings, make = self.settings, self.settings.optimizer
        make = partial(OPTIMIZERS[make.lower()]) if isinstance(make, str) else make
        learned = [p for p in self.problem.model.parameters() if p.requires_grad]
        optimizer = make(learned, **{"lr": settings.lr} | make.keywords | settings.options)
        if not settings.scheduler:
            return optimizer, None
        options = dict(settings.scheduler.keywords)
        self._interval, self._monitor = (
            options.pop("interval", "epoch"),
            options.pop("monitor", None),
        )
        require(self._interval in ("epoch", "step"), "scheduler.interval must be epoch or step")
        length = self.epochs * (self.steps_per_epoch if self._interval == "step" else 1)
        options |= {key: length for key in _LENGTHS if options.get(key, 0) is None}
        return optimizer, settings.scheduler.func(optimizer, **options)

    def optimizer(self) -> torch.optim.Optimizer:
        return self._optimizer

    def rate(self, epoch: int) -> float:
        return self._first_rate

    def step(self, epoch: int, index: int) -> Tensor:
        problem, model, groups = self.problem, self.problem.model, self._optimizer.param_groups
        if not self.scheduler:
            for group, rate in zip(groups, self._rates, strict=True):
                group["lr"] = rate * (1 - (epoch + index / self.steps_per_epoch) / self.epochs)
        elif self._interval == "step" and (epoch or index):
            self.scheduler.step()
        if epoch != self._epoch:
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
        self._epoch, self._first_rate = epoch, self._optimizer.param_groups[0]["lr"]
        torch.manual_seed(problem.seed_for(4, epoch, problem.world.rank))  # so dropout resumes too

    def end_epoch(self, epoch: int) -> None:
        if self.regularizer:
            self.regularizer.settle()
        if epoch < self.joining or not len(self.calibration.aside):
            self.calibration.update()

    def observe(self, metrics: dict[str, float]) -> None:
        # Lightning would step a plateau scheduler after the checkpoint, and lose that on resuming.
        if isinstance(self.scheduler, ReduceLROnPlateau):
            name = self._monitor or "val/rmse"
            name = name if name in metrics else name.replace("val/", "train/")  # as in a refit
            require(name in metrics, f"scheduler.monitor must be one of {', '.join(metrics)}")
            self.scheduler.step(metrics[name])
        elif self.scheduler and self._interval == "epoch":
            self.scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        return {"scheduler": self.scheduler.state_dict()} if self.scheduler else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.scheduler:
            self.scheduler.load_state_dict(state["scheduler"])
