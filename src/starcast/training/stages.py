"""What each process of a run does: fit, perhaps refit, then save and score the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch.loggers import Logger

from starcast.data.catalogue import Catalogue
from starcast.data.dataset import Dataset
from starcast.data.history import History
from starcast.data.ratings import Ratings
from starcast.devices import describe
from starcast.evaluation.full import Evaluation, evaluate
from starcast.evaluation.lists import list_report
from starcast.files import write_json
from starcast.folders import HISTORY, LEDGER
from starcast.inference.checkpoint import read_checkpoint, write_context
from starcast.inference.content import describe_rows
from starcast.inference.ledger_file import write_ledger
from starcast.inference.ranking import fitted_items
from starcast.inference.store import load_model, read_history, save_model
from starcast.inference.trained import Trained, fit_exposure
from starcast.limits import release_memory
from starcast.solvers.base import Start
from starcast.threads import meanwhile
from starcast.training import board
from starcast.training.building import own_parts
from starcast.training.fit import Fitted, Place, Plan, fit, warm_up
from starcast.training.lists import Lists
from starcast.training.observers import Logs
from starcast.training.settings import Settings
from starcast.training.validation import fold_datasets, validate

_SUMMARY = (
    "val/rmse",
    "val/mae",
    "val/nll",
    "test/rmse",
    "test/mae",
    "test/nll",
    "fit_seconds",
    "val/ndcg@10",
    "test/ndcg@10",
)
REFIT_EFFORT = 2.5  # over an update's: a refit is done once, and should equal a fresh fit


class Winner(NamedTuple):
    """A sweep's best trial: its settings, and its metrics with the `epochs` for the refit."""

    settings: Settings
    metrics: dict[str, Any]


@dataclass
class Outcome:
    """The last fit with its data, and what the fits have measured."""

    fitted: Fitted
    data: Dataset
    metrics: dict[str, Any]
    validation: tuple[Dataset, Evaluation] | None = None
    plans: dict[str, Plan] = field(default_factory=dict)
    trained: Trained | None = None  # if measuring has already finished the model


def stage_datasets(settings: Settings, dataset: Dataset, swept: bool = False) -> dict[str, Dataset]:
    """The data of the first fit, named "", and of the "refit" if there is one.

    Settings that a sweep has validated, or that folds will, need only the final fit.
    """
    validated = swept or bool(settings.folds)
    if not (settings.refit or validated):
        return {"": dataset}
    final = dataset.merged()
    if settings.refit == "all":
        final = replace(final, train=final.followed_by(dataset.test.latest()), test=final.val)
    return {"": dataset, "refit": final} if len(dataset.val) and not validated else {"": final}


def _begun_cold(checkpoints: Path | None) -> bool:
    """As the refits of format 1 did."""
    last = checkpoints and checkpoints / "last.ckpt"
    return bool(last and last.exists() and not read_checkpoint(last).get("warm"))


def fit_stages(
    settings: Settings,
    dataset: Dataset,
    place: Place,
    logs: Logs,
    winner: Winner | None = None,
    files: bool = True,
    start: Start | None = None,
) -> Outcome:
    """Every fit of a run, in order. Without `files`, no checkpoint is written."""
    first, timing = place.world.rank == 0, place.stopwatch.timing
    alone = place.world.size == 1  # else both threads would talk to the other processes
    metrics: dict[str, Any] = {}
    validation: tuple[Dataset, Evaluation] | None = None
    plans = {}
    earlier: Fitted | None = None

    def plan(stage: str, logs: Logs = logs) -> Plan:
        with timing("log"):
            loggers = replace(logs, stage=stage).loggers(settings)
        return Plan(loggers, callbacks=logs.folder / "checkpoints" / stage)

    def measure(fitted: Fitted, data: Dataset, settings: Settings = settings) -> Trained | None:
        nonlocal validation
        if not (len(data.val) and files):
            return None
        users, trained = settings.listed_users(data.item_rows), None
        lists = Lists(settings, data, place.stopwatch) if users else None
        if not first:
            return None
        with timing("validation"):
            model = fitted.model.to(place.device)
            if lists:
                trained = lists.finished(model)
            elif any(data.catalogue.unknown(data.val).values()):
                describe_rows(model, data.catalogue)
            validation = (
                data,
                evaluate(model, data.catalogue, data.val, "val", settings.more_metrics),
            )
            metrics.update(validation[1].metrics)
            if trained:
                metrics.update(list_report(trained, data.val, fitted_items(trained), "val", users))
        return trained

    if settings.folds and not winner:
        metrics |= validate(settings, fold_datasets(settings, dataset), place, plan("first_fold"))
    elif winner and not winner.settings.folds:  # a trial keeps no model, and only a few metrics
        apart = plan("winner", replace(logs, board="validation"))
        measure(fitted := fit(winner.settings, dataset, place, apart), dataset, winner.settings)
        earlier = None if settings.sweep.final else fitted
    metrics |= winner.metrics if winner else {}

    for stage, data in stage_datasets(settings, dataset, winner is not None).items():
        checkpoints = logs.folder / "checkpoints" / stage if files else None
        if checkpoints:
            writing = partial(write_context, checkpoints, data)
            with timing("write"), meanwhile(writing, alone), timing("kernel"):
                warm_up(settings, data, place.device)
        if earlier and settings.starts_warm and not _begun_cold(checkpoints):
            before, model = dataset.catalogue.row_counts, earlier.model.to(place.device)
            added = dataset.val + dataset.test[: None if settings.refit == "all" else 0]
            start = Start.of(model, before, data.catalogue.row_counts, before, added)
            start = start._replace(effort=REFIT_EFFORT)
        plans[stage] = replace(
            plan(stage),
            checkpoints=checkpoints,
            start=Path(settings.ckpt_path) if settings.ckpt_path and not stage else None,
            epochs=None if start else metrics.get("epochs"),
            final_is_best=winner is not None,
        )
        fitted = fit(settings, data, place, replace(plans[stage], earlier=start))
        metrics["epochs"] = metrics["epochs"] if earlier and start else fitted.epochs
        trained, earlier = measure(fitted, data), fitted
        data.derived.clear()
    return Outcome(fitted, data, metrics, validation, plans, trained)


@dataclass(frozen=True)
class Unsaved:
    """All that is needed once the fits are over, which leaves the training ratings out."""

    settings: Settings
    place: Place
    fitted: Fitted
    catalogue: Catalogue
    test: Ratings
    history: Path
    metrics: dict[str, Any]
    loggers: Sequence[Logger]
    drawn: bool  # whether validation rows have given the figures
    trained: Trained | None

    def save(self, folder: Path) -> None:
        """Save the model, read it back, and score it. Only the first process does."""
        settings, place, fitted, timing = (
            self.settings,
            self.place,
            self.fitted,
            self.place.stopwatch.timing,
        )
        if place.world.rank:
            return
        release_memory()
        with timing("watch"):
            if not (trained := self.trained):
                history: History | None = read_history(self.history)[0]
                exposure = fit_exposure(settings.exposure_fitter, self.catalogue, history)
                trained = Trained.finish(
                    fitted.model, self.catalogue, history, place.device, exposure
                )
        with timing("write"):
            save_model(folder / "model", trained)
            worth, history = trained.worth(), trained.history
            del trained
        metrics, found = self.metrics | worth, None
        with timing("validation"):
            saved = load_model(folder, place.device, own_parts(settings, fitted.model), False)
            if len(self.test):
                found = evaluate(
                    saved.model, self.catalogue, self.test, "test", settings.more_metrics
                )
                metrics |= found.metrics
                if users := settings.listed_users(len(self.catalogue.items)):
                    saved = replace(saved, history=history)
                    metrics |= list_report(saved, self.test, fitted_items(saved), "test", users)

        with timing("log"):
            for writer in board.writers(self.loggers):
                if found and not self.drawn:
                    board.log_figures(
                        writer, saved.model.head.scale, self.catalogue, found, "test", fitted.epochs
                    )
                board.log_projection(writer, saved)
                for name, share in worth.items():
                    writer.add_scalar(name, share, 0)
            known = metrics | place.stopwatch.report()
            names = (*_SUMMARY, settings.sweep.objective)
            board.log_summary(
                self.loggers, settings, {name: known[name] for name in names if name in known}
            )
        metrics |= place.stopwatch.report() | {
            "device": describe(place.device),
            "kernels": fitted.kernels,
        }
        write_json(folder / "metrics.json", metrics | {"world_size": place.world.size})


def train(
    settings: Settings,
    dataset: Dataset,
    folder: Path,
    winner: Winner | None,
    device: torch.device,
    start: Start | None = None,
) -> Unsaved:
    place, logs = (
        Place.on(device, dataset.world),
        Logs(folder, "winner" if winner else "tensorboard"),
    )
    release_memory()
    with place.stopwatch.timing("write"):
        ledger = settings.ledger(dataset, winner is not None)
        write_ledger(folder / LEDGER, ledger, dataset.catalogue, place.world)
    outcome = fit_stages(settings, dataset, place, logs, winner, start=start)
    fitted, data, loggers = outcome.fitted, outcome.data, outcome.plans[""].loggers
    for writer in board.writers(loggers) if not place.world.rank else ():
        for number, forecast in enumerate(dataset.forecasts, 1):
            for name, value in forecast.items():
                writer.add_scalar(name, value, number)
    outcome.metrics |= dataset.forecasts[-1] if dataset.forecasts else {}
    if shown := outcome.validation:
        with place.stopwatch.timing("log"):
            for writer in board.writers(loggers):
                board.log_figures(
                    writer, data.scale, shown[0].catalogue, shown[1], "val", fitted.epochs
                )
    history = folder / "checkpoints" / [*outcome.plans][-1] / HISTORY
    return Unsaved(
        settings,
        place,
        fitted,
        data.catalogue,
        data.test,
        history,
        outcome.metrics,
        loggers,
        bool(shown),
        outcome.trained,
    )
