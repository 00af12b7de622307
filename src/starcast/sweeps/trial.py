"""One trial. It runs wherever Hydra's launcher puts it, and reports through its folder."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from starcast.data.ratings import Dataset
from starcast.errors import DivergenceError, StarcastError
from starcast.files import replacing, write_json
from starcast.folders import BOARD_FILES, remove
from starcast.solvers.base import World
from starcast.training.building import check_compatible
from starcast.training.processes import in_every_process
from starcast.training.run import save_config
from starcast.training.settings import Settings, check
from starcast.training.sizing import sized

RESULT = "metrics.json"
_SHARED = ".validation-data.pickle"
_in_memory: dict[Path, "Shared"] = {}


class Pruned(Exception):
    """The trial is doing too badly to be worth finishing."""


@dataclass(frozen=True)
class Shared:
    """What all trials get. The test rows are not in it."""

    parts: list[Dataset]
    swept: list[str]


@contextmanager
def sharing(folder: Path, shared: Shared, on_disk: bool) -> Iterator[None]:
    """Offer the parsed data to trials in this process and, if `on_disk`, in others."""
    _in_memory[folder] = shared
    try:
        if on_disk:
            with replacing(folder / _SHARED) as draft, draft.open("wb") as file:
                pickle.dump(shared, file, pickle.HIGHEST_PROTOCOL)
        yield
    finally:
        del _in_memory[folder]
        (folder / _SHARED).unlink(missing_ok=True)


def read_result(sweep: Path, number: int) -> dict[str, Any] | None:
    """A trial's outcome, or None if it has not run to an end."""
    path = sweep / str(number) / RESULT
    return json.loads(path.read_text()) if path.exists() else None


def run_trial(config: DictConfig) -> None:
    sweep = Path(config.out)
    folder = sweep / str(config.sweep.trial)
    remove(folder / "tensorboard", BOARD_FILES)  # the curves of an interrupted try
    # The sweep that launched this trial has just written the file.
    shared = _in_memory.get(sweep) or pickle.loads((sweep / _SHARED).read_bytes())
    save_config(config := sized(config, shared.parts[0]), folder / "config.yaml")
    values = {key: OmegaConf.select(config, key) for key in shared.swept}
    labels = {
        k: v.name if isinstance(v, DictConfig) and "name" in v else v for k, v in values.items()
    }
    try:
        settings = check(config)
        check_compatible(settings, shared.parts[0], settings.trainer.device())
        quiet = replace(settings, trainer=replace(settings.trainer, progress=False))
        work = partial(_validate, quiet, shared.parts, labels, folder)
        in_every_process(work, settings.trainer, turn=config.sweep.trial)
    except StarcastError as error:
        status = "diverged" if isinstance(error, DivergenceError) else "failed"
        write_json(folder / RESULT, {"status": status, "error": str(error)})


def _validate(
    settings: Settings,
    parts: list[Dataset],
    labels: dict[str, Any],
    folder: Path,
    device: torch.device,
    world: World,
) -> None:
    from torch.utils.tensorboard import SummaryWriter

    from starcast.training.board import log_summary
    from starcast.training.fit import Place
    from starcast.training.validation import validate

    place, logs, watcher = Place.on(device, world), folder / "tensorboard", None
    if settings.sweep.method == "tpe" and settings.sweep.prune and world.size == 1:
        from starcast.sweeps.tpe import Pruner

        watcher = Pruner(folder.parent, settings)
    result: dict[str, Any]
    try:
        result = {"status": "finished"} | validate(settings, parts, place, logs, watcher)
    except Pruned:
        result = {"status": "pruned"}
    if world.rank == 0:
        result |= place.stopwatch.report() | {"world_size": world.size}
        if result["status"] == "finished":
            with SummaryWriter(logs) as writer:
                shown = {k: v for k, v in result.items() if k.startswith(("val/", "fit_"))}
                log_summary(writer, labels, shown)
        write_json(folder / RESULT, result)
