"""The one Lightning module, for every solver."""

import math
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from starcast.data.dataset import Dataset
from starcast.errors import DivergenceError
from starcast.evaluation.full import with_objective
from starcast.evaluation.metrics import CHEAP, Forecast, measure
from starcast.inference.checkpoint import migrate, origin
from starcast.models.model import Batch, RatingModel
from starcast.solvers.base import Solver, Start
from starcast.threads import workers
from starcast.training.building import build_solver
from starcast.training.lists import Lists
from starcast.training.resuming import require_resumable
from starcast.training.settings import Settings
from starcast.training.stopwatch import Stopwatch
from starcast.world import World

CURVE_SAMPLE = 1 << 12  # the training curves are measured on this many ratings


def _loss(forecast: Forecast) -> float:
    return forecast.head.loss(forecast.scores, forecast.rating).mean().item()


class SolverModule(LightningModule):
    """The ratings already lie on the device, so a training "batch" is only the number of a step.

    Unless `validating`, the solver sees no validation row. `last_epoch` cuts its schedule short.
    Without `curves`, only the last epoch is measured and nothing is logged. Unless callbacks may
    have `watched` them, metrics go straight to the loggers: `self.log` takes 5 ms an epoch, which
    is as long as a pass over 100,000 ratings.
    """

    model: RatingModel
    solver: Solver

    def __init__(
        self,
        settings: Settings,
        stopwatch: Stopwatch,
        validating: bool = True,
        last_epoch: int | None = None,
        curves: bool = True,
        watched: bool = True,
        earlier: Start | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.stopwatch, self.curves = settings, stopwatch, curves
        self._validating, self._last_epoch, self._watched = validating, last_epoch, watched
        self.automatic_optimization = not settings.solver.kind.fused()
        self._start_from = {"model": earlier}  # as an attribute, it would be a part of this module
        self.latest: dict[str, float] = {}
        self._between_epochs = ExitStack()

    @property
    def dataset(self) -> Dataset:
        return self.trainer.datamodule.dataset  # type: ignore[attr-defined]

    def _workers(self) -> AbstractContextManager[None]:
        return (
            nullcontext()
            if self.automatic_optimization
            else workers(self.trainer.strategy.root_device)
        )

    def setup(self, stage: str) -> None:
        if stage != TrainerFn.FITTING:
            return
        trainer, dataset = self.trainer, self.dataset
        place = trainer.strategy.root_device, World(trainer.global_rank, trainer.world_size)
        settings, dataset = self.settings, dataset.share(place[1])
        drawn = (
            self.curves and settings.list_users != 0 and settings.sweep.label is None
        )  # no trial
        wanted = len(dataset.val) and (settings.needs_lists or drawn)
        self._lists = Lists(settings, dataset, self.stopwatch) if wanted else None
        ndcg, earlier = (
            self._lists.ndcg if self._lists else None,
            self._start_from.pop("model", None),
        )
        with self._workers():
            self.solver = build_solver(
                settings, dataset, *place, self._validating, self._last_epoch, earlier, ndcg
            )
        self.model, self._origin = self.solver.problem.model, dict[str, Any]()
        if not trainer.fast_dev_run:  # type: ignore[attr-defined]
            trainer.fit_loop.max_epochs = self._last_epoch or self.solver.epochs
        with self.stopwatch.timing("validation"):
            self.sample = self.solver.problem.sample(CURVE_SAMPLE)
            scale, deviation = dataset.scale, self.sample.rating.std(correction=0).item()
            self.hopeless_rmse = max(1.5 * deviation, 0.35 * (scale.high - scale.low))

    def release(self) -> None:
        """Free the solver's memory now: Lightning's objects are only freed by a collection."""
        del self.solver, self.sample, self._lists

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        return self.solver.optimizer()

    def on_train_epoch_start(self) -> None:
        self._between_epochs.close()
        self.latest, self._started = {}, self.stopwatch.read("fit")

    def training_step(self, batch: int, batch_idx: int) -> Tensor | None:
        with self._workers():
            loss = self.solver.step(self.current_epoch, batch_idx)
        if loss is None:
            # Lightning counts steps through an optimizer, and supplies an idle one.
            self.optimizers().step()  # type: ignore[union-attr]
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer, epoch, solver = self.trainer, self.current_epoch, self.solver
        stopping = trainer.should_stop or trainer.global_step == trainer.max_steps
        if not (stopping or batch_idx + 1 == trainer.num_training_batches):
            return
        with self._workers():
            solver.end_epoch(epoch)
        if not (self.curves or epoch + 1 == trainer.max_epochs):
            return
        speed = solver.ratings_per_epoch() / (self.stopwatch.read("fit") - self._started)
        with self.stopwatch.timing("validation"):
            self.latest |= measure(
                Forecast.of(self.model, self.sample), "train", CHEAP | {"loss": _loss}
            )
            finite = math.isfinite(sum(p.detach().sum() for p in self.model.parameters()))
            if not (finite and self.latest.get("train/rmse", 0) <= self.hopeless_rmse):
                raise DivergenceError(f"training diverged in epoch {epoch + 1}: {solver.remedy}")
        self.latest["train/ratings_per_second"] = speed
        if (rate := solver.rate(epoch)) is not None:
            self.latest["train/lr"] = rate

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if self.trainer.sanity_checking:
            return
        objective, metrics = self.settings.sweep.objective, CHEAP | self.settings.more_metrics
        with self.stopwatch.timing("validation"), self._workers():
            with torch.autocast(self.device.type, enabled=False):
                listed = self._lists.measure(self.model) if self._lists else {}
            found = with_objective(objective, self.model, self.dataset, metrics, listed)
        # A GPU's sums vary in their last bits, and all processes must stop at the same epoch.
        self.latest |= (found := self.solver.problem.world.first(found))
        if self._watched:  # loggers get the epoch's whole row later
            with self.stopwatch.timing("log"):
                self.log_dict(found, logger=False, batch_size=1)

    def on_train_epoch_end(self) -> None:
        self.solver.observe(self.latest)
        # Until the next epoch starts, since Lightning flushes its loggers in between.
        self._between_epochs.enter_context(self.stopwatch.timing("log"))
        if self._watched:
            self.log_dict(self.latest | {"step": float(self.current_epoch + 1)}, batch_size=1)
            return
        for logger in self.loggers:
            logger.log_metrics(self.latest, self.current_epoch + 1)
            logger.save()

    def on_train_end(self) -> None:
        self._between_epochs.close()

    def origin(self) -> dict[str, Any]:
        """What every checkpoint says of the model, its data and its settings."""
        if not self._origin:
            dataset = self.solver.problem.dataset
            self._origin = origin(self.model, dataset) | {"settings": self.settings.identity()}
        return self._origin

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= self.origin()
        checkpoint |= {"solver": self.solver.state_dict(), "seconds": dict(self.stopwatch.seconds)}
        checkpoint["warm"] = self.solver.problem.earlier is not None
        checkpoint |= move_data_to_device(checkpoint, torch.device("cpu"))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require_resumable(self.trainer.ckpt_path, migrate(checkpoint), self.settings, self.dataset)
        self.solver.load_state_dict(checkpoint["solver"])
        self.stopwatch.seconds["fit"] += checkpoint["seconds"]["fit"]
