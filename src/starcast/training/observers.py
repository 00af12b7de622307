"""The loggers and callbacks that a config names, and the progress bar."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from tqdm import tqdm

from starcast.errors import require
from starcast.parts import accepts
from starcast.training.module import SolverModule
from starcast.training.settings import Settings
from starcast.training.targets import build, target_of


@dataclass(frozen=True)
class Logs:
    """Where a fit logs. `board` is TensorBoard's folder inside `folder`, and so its name there."""

    folder: Path
    board: str = "tensorboard"
    stage: str = ""

    def loggers(self, settings: Settings) -> list[Logger]:
        """Those that are given no folder, or no name, get this one's."""
        found = []
        for name, section in settings.logger.items():
            kind = target_of(section, name)
            board = isinstance(kind, type) and issubclass(kind, TensorBoardLogger)
            own = self.folder / (self.board if board else name) / self.stage
            shown = Path(self.folder.name, self.board.removeprefix("tensorboard"), self.stage)
            unset = {"save_dir": str(own), "run_name": str(shown)}
            more = {k: v for k, v in unset.items() if accepts(kind, k) and section.get(k) is None}
            found.append(build(section, f"logger.{name}", **more))
            require(isinstance(found[-1], Logger), f"logger.{name} is not a Lightning logger")
        return found


def build_callbacks(settings: Settings, checkpoints: Path, validated: bool) -> list[Callback]:
    """A fit that is not `validated`, such as a refit, leaves out those that watch a val/ metric."""
    found = []
    for name, section in settings.callbacks.items():
        unset = accepts(target_of(section, name), "dirpath") and section.get("dirpath") is None
        own = build(
            section, f"callbacks.{name}", **({"dirpath": str(checkpoints / name)} if unset else {})
        )
        require(isinstance(own, Callback), f"callbacks.{name} is not a Lightning callback")
        if validated or not str(getattr(own, "monitor", "")).startswith("val/"):
            found.append(own)
    return found


class Progress(Callback):
    """One bar for the whole fit, since an epoch may be a single step."""

    def __init__(self, module: SolverModule) -> None:
        self.module = module

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = (trainer.max_epochs or 0) * self.module.solver.steps_per_epoch
        hidden = not trainer.is_global_zero
        self.bar = tqdm(total=total, initial=trainer.global_step, unit="step", disable=hidden)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.update()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        latest = self.module.latest
        self.bar.set_postfix(
            {k: f"{v:.4f}" for k, v in latest.items() if k.endswith("/rmse")}, False
        )

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
