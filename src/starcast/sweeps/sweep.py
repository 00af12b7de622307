"""A sweep from end to end: launches the trials, then refits and tests the winner."""

import json
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.types import HydraContext
from omegaconf import DictConfig

from starcast.data.ratings import Dataset
from starcast.errors import require
from starcast.files import folder_for, write_json
from starcast.folders import BOARD_FILES, CHECKPOINT_FILES, remove
from starcast.inference.output import write_table
from starcast.sweeps.grid import Grid
from starcast.sweeps.launching import Launcher
from starcast.sweeps.leaderboard import leaderboard
from starcast.sweeps.space import Space
from starcast.sweeps.trial import Shared, read_result, sharing
from starcast.training import run
from starcast.training.processes import launched_as
from starcast.training.settings import check
from starcast.training.sizing import sized

log = logging.getLogger("starcast")
MARKER = "sweep.json"
SHOWN = 10


def sweep(context: HydraContext, config: DictConfig, arguments: Sequence[str]) -> run.Run:
    """`config` is the whole of Hydra's, and `arguments` are the overrides as they were given."""
    space = Space.of(config.sweep.space, arguments)

    def compose(point: dict[str, Any], *more: str) -> DictConfig:
        overrides = [*space.overrides(point), *more, "sweep.trial=0"]
        return context.config_loader.load_sweep_config(config, overrides)

    settings = check(compose(space.example()))
    require(not launched_as(settings.trainer), "start a sweep in one process, not under torchrun")
    method: Any = Grid
    if settings.sweep.method == "tpe":
        from starcast.sweeps.tpe import Tpe as method
    search = method(space, settings)
    check(compose(space.example(), *settings.sweep.final))

    folder, device = folder_for(settings.out), settings.trainer.device()
    run.require_unused(folder, settings.resume, MARKER)
    dataset = run.read_data(settings, device)
    from starcast.training.validation import fold_datasets

    shared = Shared(fold_datasets(settings, dataset), [key.lstrip("+") for key in space.swept])
    require(
        all(len(part.val) for part in shared.parts),
        "a sweep needs validation rows: raise data.val_fraction, or set folds",
    )
    launcher = Launcher(context, config, space, folder)
    with run.claimed(folder, settings.resume, MARKER):
        _mark(folder, space, dataset)
        run.announce(settings, dataset, device, folder)
        with sharing(folder, shared, on_disk=not launcher.local):
            for numbers in search.batches(folder):
                for number in launcher.run({n: search.points[n] for n in numbers}):
                    _report(number, search.points[number], folder, settings.sweep.objective)
        del shared

        table = leaderboard(folder, search.points, settings.sweep)
        write_table(table, folder / "leaderboard.csv")
        top = table.head(SHOWN).drop(columns="error", errors="ignore")
        log.info(f"\n{top.to_string(index=False, na_rep='', float_format='{:.4f}'.format)}\n")
        best = int(table.trial.iloc[0])
        winner = compose(search.points[best], *settings.sweep.final)
        winner = sized(winner, dataset, folder / str(best), tell=True)
        return _crown(winner, best, dataset, folder)


def _mark(folder: Path, space: Space, dataset: Dataset) -> None:
    """Record what the sweep is, or check that it is the one being resumed."""
    identity = {"overrides": space.identity(), "fingerprint": dataset.fingerprint}
    if (folder / MARKER).exists():
        before = json.loads((folder / MARKER).read_text())
        was = " ".join(before["overrides"])
        require(
            before["overrides"] == identity["overrides"], f"cannot resume {folder}: it was {was}"
        )
        require(before == identity, f"cannot resume {folder}: it was swept on other data")
    write_json(folder / MARKER, identity)


def _report(number: int, point: dict[str, Any], folder: Path, objective: str) -> None:
    result = read_result(folder, number) or {}
    outcome = f"{objective} {result[objective]:.4f}" if objective in result else result["status"]
    values = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in point.items())
    log.info(f"Trial {number}: {result.get('error', outcome)}  {' '.join(values)}")


def _crown(config: DictConfig, number: int, dataset: Dataset, folder: Path) -> run.Run:
    """Refit the winner on training and validation rows, in the sweep's own folder."""
    result = read_result(folder, number) or {}
    validation = {k: v for k, v in result.items() if k.startswith("val/")} | {"trial": number}
    if not config.sweep.final:
        validation["epochs"] = result["epochs"]
    config.refit = config.refit or "train+val"
    config.out, config.resume, config.folds = None, False, None

    path = folder / "winner.yaml"
    before = yaml.safe_load(path.read_text()) if path.exists() else {}
    run.save_config(config, path)
    after = yaml.safe_load(path.read_text())
    if any(
        before[key] != after[key] for key in ("model", "head", "solver", "seed", "refit") if before
    ):
        remove(folder / "checkpoints", CHECKPOINT_FILES)  # of the winner before more trials ran
        remove(folder / "tensorboard", BOARD_FILES)
    log.info(
        f"Refitting trial {number}. To do so again: starcast train from={shlex.quote(str(path))}"
    )
    return run.finish(config, dataset, folder, validation)
