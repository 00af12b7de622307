"""One trial. It runs wherever Hydra's launcher puts it, and reports through its folder."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig

from starcast.data.dataset import Dataset
from starcast.devices import enough_memory
from starcast.errors import DivergenceError, Lost, OutOfMemory, StarcastError
from starcast.files import replacing, write_json
from starcast.folders import BOARD_FILES, CONFIG, remove
from starcast.sweeps.results import OUT_OF_MEMORY, RESULT, SUMS, Pruned, record_folder
from starcast.training.building import check_compatible
from starcast.training.job import enter_job
from starcast.training.processes import in_every_process
from starcast.training.run import save_config
from starcast.training.settings import Settings, check
from starcast.training.sizing import sized
from starcast.world import World

BASELINE = "default model"
_SHARED = ".validation-data.pickle"
_STATUS: dict[type, str] = {DivergenceError: "diverged", OutOfMemory: OUT_OF_MEMORY}
_in_memory: dict[Path, list[Dataset]] = {}


@contextmanager
def sharing(folder: Path, shared: list[Dataset], on_disk: bool) -> Iterator[None]:
    """Offer the parsed data to jobs in this process and, if `on_disk`, in others."""
    _in_memory[folder := folder.absolute()] = shared
    try:
        if on_disk:
            with replacing(folder / _SHARED) as draft, draft.open("wb") as file:
                pickle.dump(shared, file, pickle.HIGHEST_PROTOCOL)
        yield
    finally:
        del _in_memory[folder]
        (folder / _SHARED).unlink(missing_ok=True)


def shared_data(sweep: Path) -> list[Dataset]:
    # The sweep that launched this job has just written the file.
    return _in_memory.get(sweep) or pickle.loads((sweep / _SHARED).read_bytes())


def run_trial(config: DictConfig) -> None:
    """The task of a trial's Hydra job."""
    folder, number = enter_job(config).absolute(), config.sweep.trial
    sweep = Path(config.out).absolute()
    record_folder(sweep, number, folder)
    remove(folder / config.sweep.label, BOARD_FILES)  # the curves of an interrupted try
    parts = shared_data(sweep)
    try:
        settings = check(config := sized(config, parts[0]))
        save_config(config, folder / CONFIG)
        check_compatible(settings, parts[0], settings.trainer.device())
        quiet = replace(settings, trainer=replace(settings.trainer, progress=False))
        in_every_process(
            partial(_validate, quiet, parts, sweep, folder), settings.trainer, turn=number
        )
    except Lost:
        raise  # no fault of the trial's, which starts again when the sweep is resumed
    except StarcastError as error:
        status = _STATUS.get(type(error), "failed")
        write_json(folder / RESULT, {"status": status, "error": str(error)})


def _validate(
    settings: Settings,
    parts: list[Dataset],
    sweep: Path,
    folder: Path,
    device: torch.device,
    world: World,
) -> None:
    from starcast.training.board import log_summary
    from starcast.training.fit import Place, Plan
    from starcast.training.observers import Logs
    from starcast.training.validation import validate

    place, watcher, own = Place.on(device, world), None, settings.sweep
    if own.method == "tpe" and own.prune and world.size == 1 and own.label != BASELINE:
        from starcast.sweeps.tpe import Pruner

        watcher = Pruner(sweep, settings)
    plan = Plan(Logs(folder, str(own.label)).loggers(settings), callbacks=folder / "checkpoints")
    result: dict[str, Any]
    sums: list[np.ndarray] = []
    try:
        with enough_memory(settings.economy):
            result = {"status": "finished"} | validate(settings, parts, place, plan, watcher, sums)
    except Pruned:
        result = {"status": "pruned"}
    if world.rank == 0:
        result |= place.stopwatch.report() | {"world_size": world.size}
        if result["status"] == "finished":
            shown = {k: v for k, v in result.items() if k.startswith(("val/", "fit_"))}
            log_summary(plan.loggers, settings, shown)
            if sums:
                write_json(folder / SUMS, np.sum(sums, 0).tolist())
        write_json(folder / RESULT, result)
