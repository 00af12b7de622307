"""A whole run: read the data, claim a folder, train, and return the results."""

import json
import logging
import shlex
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import yaml
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from starcast.data.dataset import Dataset
from starcast.data.loading import load_dataset
from starcast.devices import describe, enough_memory
from starcast.errors import require
from starcast.files import replacing
from starcast.folders import CONFIG, HEADING
from starcast.inference.checkpoint import read_checkpoint
from starcast.messages import printable
from starcast.threads import meanwhile, workers
from starcast.training.building import check_compatible, unused_inputs
from starcast.training.claiming import claimed, continuable
from starcast.training.config import config_loader
from starcast.training.processes import in_every_process
from starcast.training.resuming import require_resumable
from starcast.training.schema import plain_config
from starcast.training.settings import Settings, check
from starcast.training.sizing import sized
from starcast.training.targets import target_of
from starcast.world import World

if TYPE_CHECKING:
    from starcast.training.stages import Unsaved

log = logging.getLogger("starcast")


@dataclass(frozen=True)
class Run:
    """A finished run or sweep. `metrics` is the contents of its metrics.json."""

    folder: Path
    metrics: dict[str, Any]
    synthetic: bool = False
    objective: str = "val/rmse"

    @classmethod
    def read(cls, folder: Path, settings: Settings) -> "Run":
        metrics = json.loads((folder / "metrics.json").read_text())
        return cls(folder, metrics, settings.data.name == "demo", settings.sweep.objective)

    def __float__(self) -> float:
        """The objective, which is what Hydra's optimizing sweepers ask of a job's result."""
        require(self.objective in self.metrics, f"{self.folder} has no {self.objective}")
        return float(self.metrics[self.objective])


def run(config: DictConfig, folder: Path) -> Run:
    with continuable(folder):
        return in_processes(partial(_read_and_train, folder), config, folder)


def in_processes(
    work: Callable[[DictConfig, torch.device, World], None], config: DictConfig, folder: Path
) -> Run:
    """Do a run's work in each of its processes, and read the result from its folder."""
    settings = check(config)
    job = partial(_in_job, work, config, HydraConfig.instance().cfg)
    if not in_every_process(job, settings.trainer):
        return Run(folder, {})
    return Run.read(folder, settings)


def _in_job(work: Callable[..., None], config: DictConfig, hydra: Any, *place: Any) -> None:
    """The config may refer to Hydra's own settings, which a new process lacks."""
    config_loader()
    HydraConfig.instance().cfg = hydra
    work(config, *place)


def _read_and_train(folder: Path, config: DictConfig, device: torch.device, world: World) -> None:
    settings, folder = check(config), world.first(folder)
    chosen = world.each((settings.identity(), settings.data, settings.out, settings.resume))
    require(
        chosen.count(chosen[0]) == world.size,
        f"the {world.size} tasks train one model together, but their settings differ; start "
        "separate runs with one task each",
    )
    dataset = read_data(settings, device, world)
    start = Path(settings.ckpt_path) if settings.ckpt_path else None
    earlier = start.absolute().parents[1] if start and not settings.resume else folder
    if start:
        _require_resumable(check(sized(config, dataset, earlier)), dataset, start)
    with nullcontext() if world.rank else claimed(folder, settings.resume, CONFIG):
        announce(settings, dataset, device, folder / "tensorboard")
        with enough_memory(settings.economy):
            unsaved = _train(
                sized(config, dataset, earlier, tell=True), dataset, folder, None, device
            )
            del dataset
            unsaved.save(folder)


def read_data(settings: Settings, device: torch.device, world: World = World()) -> Dataset:
    """And refuse whatever can be refused before anything is written."""
    # Importing Lightning takes seconds, and reading the data mostly leaves the interpreter free.
    with meanwhile(partial(import_module, "starcast.training.stages")):
        dataset = load_dataset(settings.data, settings.refit == "all", world)
        with workers():
            _ = dataset.catalogue
    from starcast.training.fit import require_usable

    check_compatible(settings, dataset, device)
    require_usable(settings, dataset)
    return dataset


def announce(settings: Settings, dataset: Dataset, device: torch.device, logs: Path) -> None:
    processes = max(settings.trainer.processes, dataset.world.size)
    log.info(printable("\n".join([dataset.summary(), *unused_inputs(settings, dataset)])))
    log.info(f"Device: {describe(device)}" + f", {processes} processes" * (processes > 1))
    if "tensorboard" in settings.logger:
        folder = settings.logger["tensorboard"].get("save_dir") or logs
        log.info(f"Watch with: tensorboard --logdir {shlex.quote(str(folder))}")


def finish(
    dataset: Dataset,
    folder: Path,
    winner: Any,
    config: DictConfig,
    device: torch.device,
    world: World,
) -> None:
    """Train, save and score in a claimed folder, on data that has been read whole."""
    with enough_memory(check(config).economy):
        _train(config, dataset.share(world), folder, winner, device).save(folder)


def _train(
    config: DictConfig, dataset: Dataset, folder: Path, winner: Any, device: torch.device
) -> "Unsaved":
    """If the folder's checkpoints may be continued."""
    from starcast.training.stages import stage_datasets, train

    settings, world = check(config), dataset.world
    if world.first((folder / "checkpoints").exists()):
        for stage, data in stage_datasets(settings, dataset, winner is not None).items():
            if (last := folder / "checkpoints" / stage / "last.ckpt").exists():
                require_resumable(last, read_checkpoint(last), settings, data)
    if not world.rank:
        save_config(config, folder / CONFIG)
    return train(settings, dataset, folder, winner, device)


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
