"""One fit: a solver driven by Lightning's Trainer."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from tqdm import tqdm

from starcast.data.ratings import Dataset
from starcast.models.model import RatingModel
from starcast.solvers.base import World
from starcast.threads import workers
from starcast.training.building import build_solver
from starcast.training.checkpoints import AtomicIO, Checkpoints
from starcast.training.module import RatingModule
from starcast.training.settings import Settings
from starcast.training.stopwatch import Stopwatch

WARM_UP_RATINGS = 4096


class ShardedRows(DDPStrategy):
    """DDP's processes without its gradient averaging, for a solver that exchanges rows itself."""

    def configure_ddp(self) -> None:
        """Leave the module unwrapped."""


class Progress(Callback):
    """One bar for the whole fit, since an epoch may be a single step."""

    def __init__(self, module: RatingModule, shown: bool) -> None:
        self.module, self.shown = module, shown

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = (trainer.max_epochs or 0) * self.module.solver.steps_per_epoch
        hidden = not (self.shown and trainer.is_global_zero)
        self.bar = tqdm(total=total, initial=trainer.global_step, unit="step", disable=hidden)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.update()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        latest = self.module.latest
        self.bar.set_postfix({k: f"{v:.4f}" for k, v in latest.items() if "rmse" in k}, False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()


@dataclass(frozen=True)
class Fitted:
    model: RatingModel
    epochs: int  # behind the model, which may be fewer than were run
    kernels: str


def fit(
    settings: Settings,
    dataset: Dataset,
    device: torch.device,
    world: World,
    folder: Path,
    stopwatch: Stopwatch,
    stage: str = "",
    epochs: int | None = None,
) -> Fitted:
    """Train on `dataset.train`, resuming if the stage has a checkpoint. `epochs` stops sooner."""
    fused = settings.solver.name != "autograd"
    with _quiet(), workers(device) if fused else nullcontext():
        with stopwatch.timing("write"):
            logger = TensorBoardLogger(folder / "tensorboard", "", stage, default_hp_metric=False)
            logger.experiment  # noqa: B018 (opens the event file)
        with stopwatch.timing("kernel"):
            _warm_up(settings, dataset, device)
        with stopwatch.timing("fit"):
            solver = build_solver(settings, dataset, device, world)
            module = RatingModule(solver, stopwatch)
            checkpoints = Checkpoints(folder / "checkpoints" / stage, settings, module)
            trainer = Trainer(
                accelerator=device.type,
                strategy=_strategy(device, world, fused),
                devices=settings.trainer.devices,
                num_nodes=settings.trainer.num_nodes,
                max_epochs=epochs or solver.epochs,
                logger=logger,
                callbacks=[Progress(module, settings.trainer.progress), checkpoints],
                plugins=[AtomicIO()],
                limit_val_batches=min(len(dataset.val), 1),
                num_sanity_val_steps=0,
                use_distributed_sampler=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                inference_mode=False,
            )
            last = checkpoints.folder / "last.ckpt"
            try:
                trainer.fit(module, ckpt_path=last if last.exists() else None, weights_only=True)
            except SystemExit as error:  # how Lightning ends on Ctrl-C and on SIGTERM
                raise KeyboardInterrupt from error
    if solver.overfits and checkpoints.best_state:
        module.load_state_dict(checkpoints.best_state)
        return Fitted(module.model, checkpoints.best_epoch + 1, solver.kernels)
    return Fitted(module.model, trainer.current_epoch, solver.kernels)


def _strategy(device: torch.device, world: World, fused: bool) -> Strategy:
    if world.size == 1:
        return SingleDeviceStrategy(device)
    return ShardedRows() if fused else DDPStrategy(broadcast_buffers=False)


_warm: set[str] = set()


def _warm_up(settings: Settings, dataset: Dataset, device: torch.device) -> None:
    """Compile or load the kernels by stepping a miniature of the problem, once a process."""
    key = repr((device, settings.solver.name, settings.head, settings.model.rank))
    if key in _warm or (settings.solver.name, device.type) == ("autograd", "cpu"):
        return
    solver = build_solver(settings, dataset.miniature(WARM_UP_RATINGS), device)
    for index in range(min(solver.steps_per_epoch, 4)):
        if (loss := solver.step(0, index)) is not None:
            loss.backward()
    solver.end_epoch(0)
    _warm.add(key)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Lightning's advice, which is about choices that this module has already made."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
