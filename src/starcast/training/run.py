"""A whole run: read the data, claim a folder, train, and return the results."""

import json
import logging
import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import yaml
from filelock import FileLock, Timeout
from omegaconf import DictConfig

from starcast.data.loading import load_dataset
from starcast.data.ratings import Dataset
from starcast.devices import describe
from starcast.errors import StarcastError, require
from starcast.files import contents, folder_for, remove_drafts, replacing
from starcast.folders import ANALYSES, HEADING, OUTPUTS, SWEEP, marker, require_unclaimed
from starcast.messages import printable
from starcast.training.building import check_compatible, unused_inputs
from starcast.training.processes import in_every_process, launched_as
from starcast.training.schema import plain_config
from starcast.training.settings import Settings, check
from starcast.training.sizing import sized

log = logging.getLogger("starcast")
_HARMLESS = {".lock", ANALYSES, *(name for names in OUTPUTS.values() for name in names)}


@dataclass(frozen=True)
class Run:
    """A finished run or sweep. `metrics` is the contents of its metrics.json."""

    folder: Path
    metrics: dict[str, Any]
    synthetic: bool = False


def run(config: DictConfig) -> Run:
    settings = check(config)
    folder, device = folder_for(settings.out), settings.trainer.device()
    place = launched_as(settings.trainer)
    if place and place[0].rank:
        dataset = read_data(settings, device)
        _train(check(sized(config, dataset, folder)), dataset, folder, None)
        return Run(folder, {})
    require_unused(folder, settings.resume, "config.yaml")
    dataset = read_data(settings, device)
    with claimed(folder, settings.resume, "config.yaml"):
        announce(settings, dataset, device, folder / "tensorboard")
        return finish(sized(config, dataset, folder, tell=True), dataset, folder)


def require_unused(folder: Path, resume: bool, marker: str) -> None:
    """A folder must be empty, or be resumed and hold the `marker` file of an earlier run."""
    require(not folder.is_file(), f"out={folder} is a file")
    require_unclaimed(folder)
    if contents(folder) - _HARMLESS:
        ours = _kind(folder) == marker
        advice = "choose another out=" + ", or add resume=true to continue it" * ours
        require(ours and resume, f"{folder} is not empty: {advice}")


def _kind(folder: Path) -> str | None:
    """The marker of the sweep or run in a folder, if it holds one that can be continued."""
    whole = (folder / "checkpoints").exists() or not (folder / "model").exists()
    # A model without checkpoints could only be replaced.
    return found if (found := marker(folder)) == SWEEP or whole else None


def read_data(settings: Settings, device: torch.device) -> Dataset:
    # Importing Lightning takes seconds, and reading the data mostly leaves the interpreter free.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module, "starcast.training.stages")
        dataset = load_dataset(settings.data, index_test_ids=settings.refit == "all")
    check_compatible(settings, dataset, device)
    return dataset


@contextmanager
def claimed(folder: Path, resume: bool, marker: str) -> Iterator[None]:
    """Hold the folder against other runs. If interrupted or out of disk, say how to continue."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            require_unused(folder, resume, marker)
            remove_drafts(folder)
            yield
    except Timeout as error:
        raise StarcastError(f"another run is using {folder}") from error
    except (KeyboardInterrupt, OSError):
        log.info(f"To continue, repeat the command with out={shlex.quote(str(folder))} resume=true")
        raise


def announce(settings: Settings, dataset: Dataset, device: torch.device, logs: Path) -> None:
    processes = settings.trainer.devices * settings.trainer.num_nodes
    log.info(printable("\n".join([dataset.summary(), *unused_inputs(settings, dataset)])))
    log.info(f"Device: {describe(device)}" + f", {processes} processes" * (processes > 1))
    log.info(f"Watch with: tensorboard --logdir {shlex.quote(str(logs))}")


def finish(
    config: DictConfig, dataset: Dataset, folder: Path, validation: dict[str, Any] | None = None
) -> Run:
    """Train, save and score in a claimed folder, if its checkpoints may be continued."""
    from starcast.training.checkpoints import require_resumable
    from starcast.training.stages import stage_datasets

    settings = check(config)
    if (folder / "checkpoints").exists():
        for stage, data in stage_datasets(settings, dataset, validation is not None).items():
            if (last := folder / "checkpoints" / stage / "last.ckpt").exists():
                require_resumable(last, settings, data.fingerprint)
    save_config(config, folder / "config.yaml")
    _train(settings, dataset, folder, validation)
    return Run(
        folder, json.loads((folder / "metrics.json").read_text()), settings.data.name == "demo"
    )


def save_config(config: DictConfig, path: Path) -> None:
    saved = plain_config(config) | {"sweep": {"objective": config.sweep.objective}}
    with replacing(path) as draft:
        draft.write_text(HEADING + "\n" + yaml.safe_dump(saved, sort_keys=False))


def _train(
    settings: Settings, dataset: Dataset, folder: Path, validation: dict[str, Any] | None
) -> None:
    from starcast.training.stages import train_and_save

    in_every_process(
        partial(train_and_save, settings, dataset, folder, validation), settings.trainer
    )
