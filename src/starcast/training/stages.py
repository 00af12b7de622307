"""What each process of a run does: fit, perhaps refit, then save and score the model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from starcast.data.ratings import Dataset
from starcast.devices import describe
from starcast.evaluation.full import evaluate
from starcast.files import write_json
from starcast.folders import HISTORY
from starcast.inference.catalogue import Catalogue
from starcast.inference.checkpoint import write_context
from starcast.inference.store import load_model, read_history, save_model
from starcast.inference.trained import Trained
from starcast.solvers.base import World
from starcast.training import board
from starcast.training.checkpoints import identity
from starcast.training.fit import Place, fit
from starcast.training.settings import Settings
from starcast.training.validation import fold_datasets, validate

_SUMMARY = ("val/rmse", "val/mae", "val/nll", "test/rmse", "test/mae", "test/nll", "fit_seconds")


def stage_datasets(
    settings: Settings, dataset: Dataset, validated: bool = False
) -> dict[str, Dataset]:
    """The data of the first fit, named "", and of the "refit" if there is one.

    Settings that a sweep has `validated`, or that folds will, need only the final fit.
    """
    validated |= bool(settings.folds)
    if not (settings.refit or validated):
        return {"": dataset}
    final = dataset.merged()
    if settings.refit == "all":
        final = replace(final, train=(final.train + dataset.test).latest(), test=final.val)
    return {"": dataset, "refit": final} if len(dataset.val) and not validated else {"": final}


def train_and_save(
    settings: Settings,
    dataset: Dataset,
    folder: Path,
    validation: dict[str, Any] | None,
    device: torch.device,
    world: World,
) -> None:
    """`validation` is a sweep's result for these settings, with the `epochs` to stop at."""
    place, logs, metrics = Place.on(device, world), folder / "tensorboard", dict(validation or {})
    timing = place.stopwatch.timing
    if settings.folds and validation is None:
        metrics = validate(settings, fold_datasets(settings, dataset), place, logs / "first_fold")

    shown = None
    for stage, data in stage_datasets(settings, dataset, validation is not None).items():
        checkpoints = folder / "checkpoints" / stage
        if world.rank == 0:
            with timing("write"):
                catalogue = Catalogue.of(data)
                write_context(checkpoints, data, catalogue)
        fitted = fit(settings, data, place, logs / stage, checkpoints, metrics.get("epochs"))
        metrics["epochs"] = fitted.epochs
        if len(data.val) and world.rank == 0:
            with timing("validation"):
                evaluation = evaluate(fitted.model.to(device), catalogue, data.val, "val")
            shown = (catalogue, evaluation, "val")
            metrics |= evaluation.metrics
    if world.rank:
        return

    with timing("watch"):
        trained = Trained.finish(
            fitted.model, catalogue, read_history(checkpoints / HISTORY)[0], device
        )
    with timing("write"):
        save_model(folder / "model", trained)
    with timing("validation"):
        saved = load_model(folder, device)
        if len(data.test):
            evaluation = evaluate(saved.model, catalogue, data.test, "test")
            metrics |= evaluation.metrics
            shown = shown or (catalogue, evaluation, "test")

    with timing("log"), SummaryWriter(logs) as writer:
        if shown:
            board.log_figures(writer, data.scale, *shown, fitted.epochs)
        board.log_projection(writer, saved)
        if validation is None:  # a sweep's table is of its trials
            known = metrics | place.stopwatch.report()
            board.log_summary(
                writer, identity(settings), {k: known[k] for k in _SUMMARY if k in known}
            )
    metrics |= place.stopwatch.report() | {"device": describe(device), "kernels": fitted.kernels}
    write_json(folder / "metrics.json", metrics | {"world_size": world.size})
