"""A whole run: read the data, claim a folder, train, and return the results."""

import json
import logging
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import yaml
from omegaconf import DictConfig

from starcast.data.dataset import Dataset
from starcast.data.loading import load_dataset
from starcast.devices import describe
from starcast.errors import require
from starcast.files import replacing
from starcast.folders import CONFIG, HEADING
from starcast.inference.checkpoint import read_checkpoint
from starcast.messages import printable
from starcast.training.building import check_compatible, unused_inputs
from starcast.training.claiming import claimed
from starcast.training.processes import in_every_process, launched_as
from starcast.training.resuming import require_resumable
from starcast.training.schema import plain_config
from starcast.training.settings import Settings, check
from starcast.training.sizing import sized
from starcast.training.targets import target_of

log = logging.getLogger("starcast")


@dataclass(frozen=True)
class Run:
    """A finished run or sweep. `metrics` is the contents of its metrics.json."""

    folder: Path
    metrics: dict[str, Any]
    synthetic: bool = False
    objective: str = "val/rmse"

    def __float__(self) -> float:
        """The objective, which is what Hydra's optimizing sweepers ask of a job's result."""
        require(self.objective in self.metrics, f"{self.folder} has no {self.objective}")
        return float(self.metrics[self.objective])


def run(config: DictConfig, folder: Path) -> Run:
    settings = check(config)
    device, place = settings.trainer.device(), launched_as(settings.trainer)
    dataset = read_data(settings, device)
    earlier = (
        Path(settings.ckpt_path).parents[1]
        if settings.ckpt_path and not settings.resume
        else folder
    )
    if place and place[0].rank:
        _train(check(sized(config, dataset, earlier)), dataset, folder, None)
        return Run(folder, {})
    if settings.ckpt_path:
        _require_resumable(
            check(sized(config, dataset, earlier)), dataset, Path(settings.ckpt_path)
        )
    with claimed(folder, settings.resume, CONFIG):
        announce(settings, dataset, device, folder / "tensorboard")
        return finish(sized(config, dataset, earlier, tell=True), dataset, folder)


def read_data(settings: Settings, device: torch.device) -> Dataset:
    """And refuse whatever can be refused before anything is written."""
    # Importing Lightning takes seconds, and reading the data mostly leaves the interpreter free.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module, "starcast.training.stages")
        dataset = load_dataset(settings.data, index_test_ids=settings.refit == "all")
    from starcast.training.fit import require_usable

    check_compatible(settings, dataset, device)
    require_usable(settings, dataset)
    return dataset


def announce(settings: Settings, dataset: Dataset, device: torch.device, logs: Path) -> None:
    processes = settings.trainer.processes
    log.info(printable("\n".join([dataset.summary(), *unused_inputs(settings, dataset)])))
    log.info(f"Device: {describe(device)}" + f", {processes} processes" * (processes > 1))
    if "tensorboard" in settings.logger:
        folder = settings.logger["tensorboard"].get("save_dir") or logs
        log.info(f"Watch with: tensorboard --logdir {shlex.quote(str(folder))}")


def finish(config: DictConfig, dataset: Dataset, folder: Path, winner: Any = None) -> Run:
    """Train, save and score in a claimed folder, if its checkpoints may be continued."""
    from starcast.training.stages import stage_datasets

    settings = check(config)
    if (folder / "checkpoints").exists():
        for stage, data in stage_datasets(settings, dataset, winner is not None).items():
            if (last := folder / "checkpoints" / stage / "last.ckpt").exists():
                require_resumable(last, read_checkpoint(last), settings, data)
    save_config(config, folder / CONFIG)
    _train(settings, dataset, folder, winner)
    metrics = json.loads((folder / "metrics.json").read_text())
    return Run(folder, metrics, settings.data.name == "demo", settings.sweep.objective)


def _require_resumable(settings: Settings, dataset: Dataset, path: Path) -> None:
    from starcast.training.stages import stage_datasets

    require(path.is_file(), f"ckpt_path={path} is not a file")
    require_resumable(path, read_checkpoint(path), settings, stage_datasets(settings, dataset)[""])


def save_config(config: DictConfig, path: Path) -> None:
    """Loggers and callbacks keep their interpolations, which may point into the run's folder."""
    saved = plain_config(config, unresolved=("logger", "callbacks", "sweep"))
    saved["sweep"] = {"objective": config.sweep.objective}
    if epochs := saved["trainer"].get("max_epochs"):
        saved["solver"] |= target_of(saved["solver"], "solver").lasting(saved["solver"], epochs)  # type: ignore[attr-defined]
    with replacing(path) as draft:
        draft.write_text(HEADING + "\n" + yaml.safe_dump(saved, sort_keys=False))


def _train(settings: Settings, dataset: Dataset, folder: Path, winner: Any) -> None:
    from starcast.training.stages import train_and_save

    in_every_process(partial(train_and_save, settings, dataset, folder, winner), settings.trainer)
