"""One fit: a solver driven by Lightning's Trainer."""

import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import nn
from tqdm import tqdm

from starcast.data.ratings import Dataset
from starcast.messages import silenced
from starcast.models.model import RatingModel
from starcast.solvers.base import World
from starcast.threads import workers
from starcast.training.board import ParameterLog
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

    def __init__(self, module: RatingModule) -> None:
        self.module = module

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = (trainer.max_epochs or 0) * self.module.solver.steps_per_epoch
        hidden = not trainer.is_global_zero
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


@dataclass(frozen=True)
class Place:
    """Where a process fits its models, and the clock that they share."""

    device: torch.device
    world: World
    stopwatch: Stopwatch

    @classmethod
    def on(cls, device: torch.device, world: World) -> "Place":
        return cls(device, world, Stopwatch(device))


def fit(
    settings: Settings,
    dataset: Dataset,
    place: Place,
    logs: Path | None,
    checkpoints: Path | None = None,
    epochs: int | None = None,
    keep_best: bool = True,
    watch: Callable[[dict[str, float], int, int], None] | None = None,
    scorer: nn.Module | None = None,
) -> Fitted:
    """Train on `dataset.train`, resuming if `checkpoints` holds one.

    `epochs` stops the schedule early. `watch` gets the metrics after so many of so many epochs.
    `scorer` takes the place of the one that `settings.model` describes.
    """
    device, timing, fused = place.device, place.stopwatch.timing, settings.solver.name != "autograd"
    # Under Slurm, Lightning resumes from any hpc_ckpt_* file in its root folder. This one is empty.
    with _quiet(), workers(device) if fused else nullcontext(), TemporaryDirectory() as root:
        with timing("log"):
            logger = logs and TensorBoardLogger(logs, "", "", default_hp_metric=False)
            writer = logger and logger.experiment
        with timing("kernel"):
            _warm_up(settings, dataset, device)
        with timing("fit"):
            solver = build_solver(settings, dataset, device, place.world, scorer, keep_best, epochs)
            module = RatingModule(solver, place.stopwatch, settings.sweep.objective)
            keeper = Checkpoints(checkpoints, settings, module)
            callbacks: list[Callback] = [keeper] if keep_best else []
            if settings.trainer.progress:
                callbacks.append(Progress(module))
            if writer and checkpoints:
                callbacks.append(ParameterLog(module, writer))
            if watch:

                def tell(trainer: Trainer, _: LightningModule) -> None:
                    with timing("log"):
                        watch(module.latest, trainer.current_epoch + 1, solver.epochs)

                callbacks.append(LambdaCallback(on_train_epoch_end=tell))
            trainer = Trainer(
                accelerator=device.type,
                strategy=_strategy(device, place.world, fused),
                devices=settings.trainer.devices,
                num_nodes=settings.trainer.num_nodes,
                default_root_dir=root,
                max_epochs=epochs or solver.epochs,
                logger=logger or False,
                callbacks=callbacks,
                plugins=[AtomicIO()],
                limit_val_batches=min(len(dataset.val), 1),
                num_sanity_val_steps=0,
                use_distributed_sampler=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                inference_mode=False,
            )
            last = checkpoints and checkpoints / "last.ckpt"
            _run(trainer, module, last if last and last.exists() else None)
    kept = trainer.current_epoch
    if solver.overfits and keeper.best_state:
        module.load_state_dict(keeper.best_state)
        kept = keeper.best_epoch + 1
    # Lightning's objects refer to each other, and would hold the ratings until a collection.
    keeper.best_state = {}
    vars(solver).clear()
    del module.val
    return Fitted(module.model, kept, module.kernels)


def _run(trainer: Trainer, module: RatingModule, checkpoint: Path | None) -> None:
    """On Ctrl-C or SIGTERM, Lightning exits and ignores Ctrl-C from then on. Undo both."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(module, ckpt_path=checkpoint, weights_only=True)
    except SystemExit as error:
        signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from error


def _strategy(device: torch.device, world: World, fused: bool) -> Strategy:
    if world.size == 1:
        return SingleDeviceStrategy(device)
    return ShardedRows() if fused else DDPStrategy(broadcast_buffers=False)


_warm: set[str] = set()


def _warm_up(settings: Settings, dataset: Dataset, device: torch.device) -> None:
    """Compile or load the kernels by stepping a miniature of the problem, once a process."""
    switches = {k: v if isinstance(v, str) else bool(v) for k, v in vars(settings.solver).items()}
    key = repr(
        (device, switches, settings.head, getattr(settings.model, "rank", None), dataset.scale)
    )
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
    with warnings.catch_warnings(), silenced("lightning.pytorch", "lightning.fabric"):
        warnings.filterwarnings("ignore", module="lightning")
        yield
