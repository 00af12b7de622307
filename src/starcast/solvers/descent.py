"""What the solvers that take gradients share: an optimizer, and the schedule of its rate."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from starcast.errors import StarcastError, require, require_at_least
from starcast.solvers.base import Solver

OPTIMIZERS = {
    name.lower(): kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "SparseAdam")  # gradients are dense
}
_LENGTHS = ("T_max", "total_steps", "total_iters")  # of a scheduler


@dataclass(kw_only=True)
class DescentSettings:
    epochs: int
    patience: int | None
    lr: float
    batch_size: int | None
    optimizer: Any  # a name in torch.optim, or what makes one from the parameters
    options: dict[str, Any]
    scheduler: Any = None  # what makes one from the optimizer

    def __post_init__(self) -> None:
        require_at_least(
            1, "solver", epochs=self.epochs, patience=self.patience, batch_size=self.batch_size
        )
        require_at_least(1e-12, "solver", lr=self.lr)
        require(
            not isinstance(self.optimizer, str) or self.optimizer.lower() in OPTIMIZERS,
            f"solver.optimizer must be one of {', '.join(OPTIMIZERS)}, not {self.optimizer}",
        )


class Descent(Solver):
    """A subclass calls `optimize` once it knows its length, and `advance` before each step."""

    several_processes = weighs = True
    peak = 1.0  # the share of the stated learning rate that it starts at
    economy = "Lower solver.batch_size, or make the model smaller"
    settings: DescentSettings

    def optimize(self, parameters: list[Any]) -> None:
        try:
            self._optimizer, self.scheduler = self._optimize(parameters)
        except (TypeError, ValueError, RuntimeError) as error:
            raise StarcastError(
                f"the optimizer, solver.options or the scheduler: {error}"
            ) from error
        self._rates = [group["lr"] for group in self._optimizer.param_groups]
        self._epoch, self._first_rate = -1, self._rates[0]

    def _optimize(self, learned: list[Any]) -> tuple[torch.optim.Optimizer, Any]:
        settings, make = self.settings, self.settings.optimizer
        make = partial(OPTIMIZERS[make.lower()]) if isinstance(make, str) else make
        optimizer = make(learned, **{"lr": settings.lr} | make.keywords | settings.options)
        for group in optimizer.param_groups:
            group["lr"] *= self.peak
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

    def decay(self, progress: float) -> float:
        """The share of the learning rate, where there is no scheduler."""
        return 1 - progress

    def advance(self, epoch: int, index: int) -> bool:
        """Set the learning rate, and tell whether an epoch has begun."""
        problem, groups = self.problem, self._optimizer.param_groups
        if not self.scheduler:
            for group, rate in zip(groups, self._rates, strict=True):
                group["lr"] = rate * self.decay(
                    (epoch + index / self.steps_per_epoch) / self.epochs
                )
        elif self._interval == "step" and (epoch or index):
            self.scheduler.step()
        if begun := epoch != self._epoch:
            self._epoch, self._first_rate = epoch, groups[0]["lr"]
            torch.manual_seed(problem.seed_for(4, epoch, problem.world.rank))  # so dropout resumes
        return begun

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
