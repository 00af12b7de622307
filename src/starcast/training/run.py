"""A whole run: read the data, claim a folder, train, and return the results."""

import json
import logging
import shlex
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from starcast.data.loading import load_dataset
from starcast.data.ratings import Dataset
from starcast.devices import choose_device, describe
from starcast.errors import StarcastError, require
from starcast.training.building import check_compatible
from starcast.training.config import explained
from starcast.training.processes import in_every_process, launched_as
from starcast.training.settings import Settings, check

log = logging.getLogger("starcast")


@dataclass(frozen=True)
class Run:
    """A finished run. `metrics` is the contents of its metrics.json."""

    folder: Path
    metrics: dict[str, Any]


def new_folder() -> Path:
    return Path("runs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:4]}")


def require_unused(folder: Path, resume: bool, marker: str) -> None:
    """A folder must be empty, or be resumed and hold the `marker` file of an earlier run."""
    require(not folder.is_file(), f"out={folder} is a file")
    if folder.exists() and any(path.name != ".lock" for path in folder.iterdir()):
        ours = (folder / marker).exists()
        advice = "choose another out=" + (", or add resume=true to continue it" if ours else "")
        require(ours and resume, f"{folder} is not empty: {advice}")


def run(config: DictConfig, folder: Path | None = None) -> Run:
    """Train as the config says, in `folder` if given and else in its `out`."""
    with explained():
        settings = check(config)
    folder = folder or (Path(settings.out).expanduser() if settings.out else new_folder())
    trainer = settings.trainer
    device = choose_device(trainer.accelerator, "trainer.accelerator", trainer.devices)
    place = launched_as(trainer)
    writer = place is None or place[0].rank == 0
    if writer:
        require_unused(folder, settings.resume, "config.yaml")

    # Importing Lightning takes seconds, and reading the data mostly leaves the interpreter free.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module, "starcast.training.stages")
        dataset = load_dataset(settings.data, index_test_ids=settings.refit == "all")
    from starcast.training.stages import stage_datasets, train_and_save

    check_compatible(settings, dataset, device)
    stages = stage_datasets(settings, dataset)
    work = partial(train_and_save, settings, stages, folder)
    if not writer:
        in_every_process(work, trainer, device)
        return Run(folder, {})

    with _claimed(folder, settings, stages):
        OmegaConf.save(config, folder / "config.yaml", resolve=True)
        processes = trainer.devices * trainer.num_nodes
        log.info(dataset.summary())
        log.info(f"Device: {describe(device)}" + (f", {processes} processes" * (processes > 1)))
        log.info(f"Watch with: tensorboard --logdir {shlex.quote(str(folder / 'tensorboard'))}")
        try:
            in_every_process(work, trainer, device)
        except KeyboardInterrupt:
            log.info(
                f"To continue, repeat the command with out={shlex.quote(str(folder))} resume=true"
            )
            raise
    return Run(folder, json.loads((folder / "metrics.json").read_text()))


@contextmanager
def _claimed(folder: Path, settings: Settings, stages: dict[str, Dataset]) -> Iterator[None]:
    """Hold the folder against other runs, once sure that what it holds may be continued."""
    from starcast.training.checkpoints import require_resumable

    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            require_unused(folder, settings.resume, "config.yaml")
            for stage, dataset in stages.items():
                if (last := folder / "checkpoints" / stage / "last.ckpt").exists():
                    require_resumable(last, settings, dataset.fingerprint)
            yield
    except Timeout as error:
        raise StarcastError(f"another run is using {folder}") from error
