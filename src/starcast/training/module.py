"""The one Lightning module, for every solver."""

import math
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from starcast.errors import DivergenceError, require
from starcast.evaluation.full import evaluate
from starcast.evaluation.metrics import RatingMetrics
from starcast.inference.catalogue import Catalogue
from starcast.models.model import Batch
from starcast.solvers.base import Solver
from starcast.training.stopwatch import Stopwatch

CURVE_SAMPLE = 1 << 12  # the training curves are measured on this many ratings


class RatingModule(LightningModule):
    """The ratings already lie on the device, so a "batch" is only the number of a step."""

    def __init__(self, solver: Solver, stopwatch: Stopwatch, objective: str) -> None:
        super().__init__()
        problem = solver.problem
        self.solver, self.model, self.stopwatch = solver, problem.model, stopwatch
        self.automatic_optimization = solver.optimizer() is not None
        self.kernels, self.objective = solver.kernels, objective
        self.latest: dict[str, float] = {}
        with stopwatch.timing("validation"):
            val = problem.dataset.val
            self.val = Batch.of(val[problem.world.share(len(val))], problem.device)
            self.sample = problem.sample(CURVE_SAMPLE)
            self.train_metrics = RatingMetrics().to(problem.device)
            self.val_metrics = RatingMetrics(shared=True).to(problem.device)
            scale, deviation = problem.dataset.scale, self.sample.rating.std(correction=0).item()
            self.hopeless_rmse = max(1.5 * deviation, 0.35 * (scale.high - scale.low))

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        return self.solver.optimizer()

    def train_dataloader(self) -> range:
        return range(self.solver.steps_per_epoch)

    def val_dataloader(self) -> range:
        return range(1)

    def training_step(self, index: int) -> Tensor | None:
        loss = self.solver.step(self.current_epoch, index)
        if loss is None:
            # Lightning counts steps through an optimizer, and supplies an idle one.
            self.optimizers().step()  # type: ignore[union-attr]
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx < self.solver.steps_per_epoch - 1:
            return
        self.solver.end_epoch(self.current_epoch)
        if not self.logger and self.current_epoch + 1 < (self.trainer.max_epochs or 0):
            return
        with self.stopwatch.timing("validation"):
            self.train_metrics.update(self.model, self.sample)
            self.latest = self.train_metrics.compute("train")
            finite = math.isfinite(sum(p.detach().sum() for p in self.model.parameters()))
            if not (finite and self.latest["train/rmse"] <= self.hopeless_rmse):
                epoch = self.current_epoch + 1
                raise DivergenceError(f"training diverged in epoch {epoch}: {self.solver.remedy}")

    def validation_step(self, index: int) -> None:
        if self.current_epoch >= min(self.solver.burn_in_epochs, self.solver.epochs - 1):
            with self.stopwatch.timing("validation"):
                self.val_metrics.update(self.model, self.val)
                self.latest |= self.val_metrics.compute("val")
                if self.objective not in self.latest:
                    data = self.solver.problem.dataset
                    found = evaluate(self.model, Catalogue.of(data), data.val, "val").metrics
                    require(self.objective in found, f"these ratings have no {self.objective}")
                    self.latest[self.objective] = found[self.objective]

    def on_train_epoch_start(self) -> None:
        with self.stopwatch.timing("log"):
            self._started = self.stopwatch.seconds["fit"]

    def on_train_epoch_end(self) -> None:
        with self.stopwatch.timing("log"):
            if self.logger:
                speed = self.solver.ratings_per_epoch() / (
                    self.stopwatch.seconds["fit"] - self._started
                )
                curves = self.latest | {"train/ratings_per_second": speed}
                self.logger.log_metrics(curves, self.current_epoch + 1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["solver"] = self.solver.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.solver.load_state_dict(checkpoint["solver"])
