"""Best and last checkpoints, early stopping, and the checks that make resuming safe."""

import math
import time
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from starcast.errors import require
from starcast.files import replacing
from starcast.inference.checkpoint import origin, read_checkpoint
from starcast.training.module import RatingModule
from starcast.training.settings import Settings

# Checkpoints wait until writing them would take no more than this share of the time.
WRITING_SHARE = 0.05
_MAY_CHANGE = {"patience", "kernels"}
_MAY_GROW = {"solver.epochs", "solver.sweeps"}


class AtomicIO(TorchCheckpointIO):
    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # PyTorch's wrapping of a full disk
                raise (
                    error.__context__ if isinstance(error.__context__, OSError) else error
                ) from None


def identity(settings: Settings) -> dict[str, Any]:
    """The settings that a resumed run must share with its checkpoint."""
    sections = {name: asdict(getattr(settings, name)) for name in ("model", "head", "solver")}
    return {"seed": settings.seed, "refit": settings.refit} | {
        f"{name}.{key}": value
        for name, section in sections.items()
        for key, value in section.items()
        if key not in _MAY_CHANGE
    }


def require_resumable(path: Path, settings: Settings, fingerprint: str) -> None:
    checkpoint = read_checkpoint(path)
    require(
        checkpoint["fingerprint"] == fingerprint,
        f"cannot resume {path}: it was trained on other data, or another split of it",
    )
    for key, value in identity(settings).items():
        before = checkpoint["settings"].get(key)
        fits = before == value or (key in _MAY_GROW and before < value)
        require(fits, f"cannot resume {path}: it has {key}={before}, not {value}")


class Checkpoints(Callback):
    """Tracks the epoch with the best objective, and writes last.ckpt and best.ckpt.

    The best parameters are also inside last.ckpt, so one atomic write keeps a run resumable.
    Without a folder nothing is written.
    """

    def __init__(self, folder: Path | None, settings: Settings, module: RatingModule) -> None:
        self.folder, self.settings, self.module = folder, settings, module
        self.best_loss, self.best_epoch = math.inf, -1
        self.best_state: dict[str, Tensor] = {}
        self._written_best, self._next_write = -1, 0.0
        self._key = settings.sweep.objective.removeprefix("val/")

    def state_dict(self) -> dict[str, Any]:
        # A solver that cannot overfit ends with its last epoch, and has no use for the best one.
        state = self.best_state if self.module.solver.overfits else {}
        return {self._key: self.best_loss, "epoch": self.best_epoch, "state": state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._key in state_dict:  # else the objective has changed, and the search starts anew
            self.best_loss, self.best_epoch = state_dict[self._key], state_dict["epoch"]
            self.best_state = state_dict["state"]

    @cached_property
    def _origin(self) -> dict[str, Any]:
        dataset = self.module.solver.problem.dataset
        return origin(self.module.model, dataset) | {"settings": identity(self.settings)}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint |= self._origin | {"seconds": dict(self.module.stopwatch.seconds)}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self.module.stopwatch.seconds["fit"] += checkpoint["seconds"]["fit"]

    def _out_of_patience(self, epochs_done: int) -> bool:
        patience = getattr(self.settings.solver, "patience", None)
        return patience is not None and 0 <= self.best_epoch < epochs_done - patience

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = self._out_of_patience(trainer.current_epoch)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, done = self.module, trainer.current_epoch + 1
        with module.stopwatch.timing("write"):
            sweep = self.settings.sweep
            loss = module.latest.get(sweep.objective, math.nan) * (-1 if sweep.maximize else 1)
            if loss < self.best_loss:
                self.best_loss, self.best_epoch = loss, trainer.current_epoch
                self.best_state = {key: value.clone() for key, value in module.state_dict().items()}
            trainer.should_stop = self._out_of_patience(done)
            ending = trainer.should_stop or done == trainer.max_epochs
            if self.folder and (
                ending or trainer.strategy.broadcast(time.monotonic() >= self._next_write)
            ):
                self._write(trainer, self.folder)

    def _write(self, trainer: Trainer, folder: Path) -> None:
        known, started = self._origin, time.monotonic()
        if self.best_state and self.best_epoch != self._written_best:
            best = known | {"state_dict": self.best_state, "epoch": self.best_epoch}
            trainer.strategy.save_checkpoint(best, folder / "best.ckpt")
            self._written_best = self.best_epoch
        trainer.save_checkpoint(folder / "last.ckpt", weights_only=False)
        self._next_write = started + (time.monotonic() - started) / WRITING_SHARE
