"""A sweep from end to end: launches the trials, then refits and tests the winner."""

import copy
import json
import logging
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext
from omegaconf import DictConfig

from starcast.data.dataset import Dataset
from starcast.errors import require
from starcast.files import write_json
from starcast.folders import BOARD_FILES, CHECKPOINT_FILES, SWEEP, remove
from starcast.inference.output import write_table
from starcast.parts import TARGET
from starcast.sweeps.grid import Grid
from starcast.sweeps.launching import Launcher, spelled_out
from starcast.sweeps.leaderboard import leaderboard
from starcast.sweeps.results import read_result, trial_folder
from starcast.sweeps.space import Space
from starcast.sweeps.trial import shared_data, sharing
from starcast.training import run
from starcast.training.claiming import claimed, continuable
from starcast.training.cluster import launch
from starcast.training.config import preset_keys, quoted
from starcast.training.job import enter_job
from starcast.training.schema import INCIDENTAL
from starcast.training.settings import Settings, check
from starcast.training.sizing import sized

log = logging.getLogger("starcast")
SHOWN = 10


def sweep(context: HydraContext, config: DictConfig, arguments: Sequence[str]) -> run.Run:
    """`config` is the whole of Hydra's, and `arguments` are the overrides as they were given."""
    space, folder = Space.of(config.sweep.space, arguments), Path(config.hydra.sweep.dir)

    def compose(point: dict[str, Any], *more: str) -> DictConfig:
        """With Hydra's own settings in force, since the user's may refer to them."""
        overrides = [*space.overrides(point), *more, "sweep.trial=0"]
        own = context.config_loader.load_sweep_config(config, overrides)
        own.hydra.runtime.output_dir, own.hydra.job.num = str(folder.absolute()), 0
        HydraConfig.instance().set_config(copy.deepcopy(own))
        enter_job(own)
        return own

    settings = check(compose(space.example()))
    require(launch().size == 1, "start a sweep in one process, not under torchrun or srun")
    baseline = _baseline(settings, arguments, context)
    search: Any
    if settings.sweep.method == "tpe":
        from starcast.sweeps.tpe import Tpe

        search = Tpe(space, settings, baseline)
    else:
        search = Grid(space)
    if settings.sweep.final:
        check(compose(space.example(), *settings.sweep.final))

    launcher = Launcher(context, config, space, baseline)
    # A login node need not have the GPUs that the jobs will find.
    device = torch.device("meta") if launcher.remote else settings.trainer.device()
    dataset = run.read_data(settings, device)
    from starcast.training.validation import fold_datasets

    parts, objective = fold_datasets(settings, dataset), settings.sweep.objective
    require(
        all(len(part.val) for part in parts),
        "a sweep needs validation rows: raise data.val_fraction, or set folds",
    )
    with continuable(folder), claimed(folder, settings.resume, SWEEP):
        _mark(folder, space, dataset)
        run.announce(settings, dataset, device, folder)
        with sharing(folder, parts, on_disk=not launcher.local):
            for numbers in search.batches(folder):
                for number in launcher.run({n: search.points[n] for n in numbers}):
                    _report(number, search.points[number], folder, objective)
        del parts

        table = leaderboard(folder, search.points, objective, settings.maximize)
        write_table(table, folder / "leaderboard.csv")
        top = table.head(SHOWN).drop(columns="error", errors="ignore")
        log.info(f"\n{top.to_string(index=False, na_rep='', float_format='{:.4f}'.format)}\n")
        point = search.points[best := int(table.trial.iloc[0])]
        earlier, last = trial_folder(folder, best).absolute(), len(search.points)
        trial = check(sized(compose(point), dataset, earlier, tell=True))
        crown = partial(_crown, trial, table.iloc[0], earlier)
        with sharing(folder, [dataset], on_disk=launcher.remote):
            if launcher.remote:
                words = [
                    *space.overrides(point),
                    *settings.sweep.final,
                    f"out={quoted(str(folder))}",
                ]
                return launcher.refit(crown, words, last)
            return launcher.job(crown, compose(point, *settings.sweep.final), last, None)


def _baseline(
    settings: Settings, arguments: Sequence[str], context: HydraContext
) -> dict[str, str]:
    """The groups of the default model's trial; none if the user has chosen how to train."""
    named = {word.partition("=")[0].lstrip("+") for word in arguments}
    named |= preset_keys([*arguments], context.config_loader, ["experiment"])
    if (
        any(key.split(".")[0] in ("solver", "optimizer", "scheduler") for key in named)
        or settings.sweep.final
    ):
        return {}
    return {group: name for group, name in settings.sweep.baseline.items() if group not in named}


def _mark(folder: Path, space: Space, dataset: Dataset) -> None:
    """Record what the sweep is, or check that it is the one being resumed."""
    identity = {"overrides": space.identity(), "fingerprint": dataset.fingerprint}
    if (folder / SWEEP).exists():
        before = json.loads((folder / SWEEP).read_text())
        before["overrides"] = Space.of({}, before["overrides"]).identity()  # in today's spelling
        was = " ".join(before["overrides"])
        require(
            before["overrides"] == identity["overrides"], f"cannot resume {folder}: it was {was}"
        )
        require(before == identity, f"cannot resume {folder}: it was swept on other data")
    write_json(folder / SWEEP, identity)


def _report(number: int, point: dict[str, Any], folder: Path, objective: str) -> None:
    result = read_result(folder, number) or {}
    outcome = f"{objective} {result[objective]:.4f}" if objective in result else result["status"]
    log.info(f"Trial {number}: {result.get('error', outcome)}  {' '.join(spelled_out(point))}")


def _crown(trial: Settings, row: pd.Series, earlier: Path, config: DictConfig) -> run.Run:
    """Refit the winner on training and validation rows, in the sweep's own folder."""
    from starcast.training.stages import Winner

    folder, number = enter_job(config), int(row.trial)
    [dataset] = shared_data(folder.absolute())
    config = sized(config, dataset, earlier)
    metrics = {k: float(v) for k, v in row.dropna().items() if str(k).startswith("val/")} | {
        "trial": number
    }
    if not config.sweep.final:
        metrics["epochs"] = int(row.epochs)
    config.refit = config.refit or "train+val"
    config.out, config.resume, config.folds = None, False, None

    path = folder / "winner.yaml"
    before = yaml.safe_load(path.read_text()) if path.exists() else {}
    run.save_config(config, path)
    after = yaml.safe_load(path.read_text())
    if before and _chosen(before) != _chosen(after):
        remove(folder / "checkpoints", CHECKPOINT_FILES)  # of the winner before more trials ran
        remove(folder / "winner", BOARD_FILES)
    remove(folder / "validation" / "winner", BOARD_FILES)
    log.info(
        f"Refitting trial {number}. To do so again: starcast train from={shlex.quote(str(path))}"
    )
    return run.in_processes(
        partial(run.finish, dataset, folder, Winner(trial, metrics)), config, folder
    )


def _chosen(saved: dict[str, Any]) -> list[Any]:
    """What tells one winner from another, in a config of any format."""
    groups = [
        {k: v for k, v in saved[g].items() if k != TARGET} for g in ("model", "head", "solver")
    ]
    trainer = {k: v for k, v in saved["trainer"].items() if k not in INCIDENTAL and v is not None}
    others = [saved.get(key) or None for key in ("seed", "refit", "optimizer", "scheduler")]
    return [groups, trainer, others]
