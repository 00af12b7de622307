"""The best and the last checkpoint, and `solver.patience`.

Lightning's ModelCheckpoint and EarlyStopping work beside this, but cannot replace it. They write
the best and the last state in two steps that a kill can part, and run one more epoch when a
stopped fit is resumed.
"""

import math
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from starcast.files import replacing
from starcast.inference.checkpoint import read_checkpoint
from starcast.training.module import SolverModule

# Checkpoints wait until writing them would take no more than this share of the time.
WRITING_SHARE = 0.05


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


class Checkpoints(Checkpoint):
    """Tracks the epoch with the best objective, and writes last.ckpt and best.ckpt.

    The best parameters are also inside last.ckpt, so one atomic write keeps a run resumable.
    Without a folder nothing is written. If `final_is_best`, the last epoch counts as the best.
    """

    def __init__(self, folder: Path | None, module: SolverModule, final_is_best: bool) -> None:
        self.folder, self.module, self.final_is_best = folder, module, final_is_best
        self.best_loss, self.best_epoch = math.inf, -1
        self.best_state: dict[str, Tensor] = {}
        self._written_best, self._next_write = -1, 0.0
        self._key = module.settings.sweep.objective.removeprefix("val/")

    def state_dict(self) -> dict[str, Any]:
        # A solver that cannot overfit ends with its last epoch, and has no use for the best one.
        state = self.best_state if self.module.solver.overfits and not self.final_is_best else {}
        return {self._key: self.best_loss, "epoch": self.best_epoch, "state": state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._key in state_dict:  # else the objective has changed, and the search starts anew
            self.best_loss, self.best_epoch = state_dict[self._key], state_dict["epoch"]
            self.best_state = state_dict["state"]

    def _out_of_patience(self, epochs_done: int) -> bool:
        patience = self.module.settings.solver.arguments.get("patience")
        return patience is not None and 0 <= self.best_epoch < epochs_done - patience

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        stopped = any(own.stopped_epoch for own in trainer.early_stopping_callbacks)
        trainer.should_stop |= stopped or self._out_of_patience(trainer.current_epoch)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, done, settings = self.module, trainer.current_epoch + 1, self.module.settings
        with module.stopwatch.timing("write"):
            loss = module.latest.get(settings.sweep.objective, math.nan) * (
                -1 if settings.maximize else 1
            )
            last = done == trainer.max_epochs or trainer.global_step == trainer.max_steps
            settled = done > min(module.solver.burn_in_epochs, module.solver.epochs - 1)
            if (settled and loss < self.best_loss) or (last and self.final_is_best):
                self.best_loss, self.best_epoch, self.best_state = loss, trainer.current_epoch, {}
                self.best_state = {
                    key: value.to("cpu", copy=True) for key, value in module.state_dict().items()
                }
            trainer.should_stop |= self._out_of_patience(done)
            if self.folder and not trainer.fast_dev_run:  # type: ignore[attr-defined]
                due = trainer.strategy.broadcast(time.monotonic() >= self._next_write)
                if due or last or trainer.should_stop:
                    self._write(trainer, self.folder)

    def _write(self, trainer: Trainer, folder: Path) -> None:
        known, started = self.module.origin(), time.monotonic()
        if self.best_state and self.best_epoch != self._written_best:
            best = known | {"state_dict": self.best_state, "epoch": self.best_epoch}
            trainer.strategy.save_checkpoint(best, folder / "best.ckpt")
            self._written_best = self.best_epoch
        trainer.save_checkpoint(folder / "last.ckpt", weights_only=False)
        self._next_write = started + (time.monotonic() - started) / WRITING_SHARE
