"""Judging settings on validation rows alone: one held-out split, or k folds."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from starcast.data.dataset import Dataset
from starcast.data.splits import folds
from starcast.evaluation.full import with_objective
from starcast.evaluation.metrics import CHEAP, ERRORS, Forecast, Metric
from starcast.evaluation.paired import ROWWISE, Sums, rating_sums, summed
from starcast.inference.content import describe_rows
from starcast.models.model import Batch
from starcast.threads import workers
from starcast.training.fit import Fitted, Place, Plan, fit
from starcast.training.lists import Lists
from starcast.training.settings import Settings

# Told a value after so many of so many steps; raises to abandon the settings.
Watcher = Callable[[float, int, int], None]
FOLD_CURVE_ROWS = 1 << 15
TRIAL_GROUPS = 256


def fold_datasets(settings: Settings, dataset: Dataset) -> list[Dataset]:
    """The data set cut into `settings.folds`, or as it is. None of them holds the test rows."""
    blind = replace(dataset, test=dataset.test[:0])
    if not settings.folds:
        return [blind]
    ratings, world = dataset.followed_by(dataset.val), dataset.world
    return [
        replace(
            blind, train=ratings[~held].map(world.reshared), val=ratings[held].map(world.joined)
        )
        for held in folds(ratings, settings.folds, settings.data.seed, world)
    ]


def validate(
    settings: Settings,
    parts: list[Dataset],
    place: Place,
    plan: Plan,
    watcher: Watcher | None = None,
    sums: list[Sums] | None = None,
) -> dict[str, float]:
    """Validation metrics, and the `epochs` behind them. Folds give means and `_std` spreads.

    For each part, `sums` gains the objective's by groups of users, if it has such sums.
    """
    objective = settings.sweep.objective
    if len(parts) == 1:
        watch = watcher and partial(_watch, watcher, objective)
        fitted = fit(settings, parts[0], place, replace(plan, watch=watch))
        return _measure(fitted, parts[0], place, settings, CHEAP, sums) | {"epochs": fitted.epochs}

    # Every fold runs the whole schedule: a best epoch for each would flatter the mean.
    results = []
    for number, part in enumerate(parts):
        curves = part.val[:: -(-len(part.val) // FOLD_CURVE_ROWS)] if number == 0 else part.val[:0]
        own = replace(Plan() if number else plan, keep_best=False)
        fitted = fit(settings, part.validated_on(curves), place, own)
        results.append(
            _measure(
                fitted, part, place, settings, CHEAP if objective == "val/nll" else ERRORS, sums
            )
        )
        if watcher:
            watcher(
                statistics.mean(result[objective] for result in results), number + 1, len(parts)
            )
    metrics: dict[str, float] = {}
    for name in results[0]:
        values = [result[name] for result in results]
        metrics |= {name: statistics.mean(values), f"{name}_std": statistics.stdev(values)}
    return metrics | {"epochs": fitted.epochs}


def _watch(
    watcher: Watcher, objective: str, latest: dict[str, float], done: int, total: int
) -> None:
    if objective in latest:
        watcher(latest[objective], done, total)


def _measure(
    fitted: Fitted,
    dataset: Dataset,
    place: Place,
    settings: Settings,
    cheap: dict[str, Metric],
    sums: list[Sums] | None,
) -> dict[str, float]:
    model, objective = fitted.model.to(place.device), settings.sweep.objective
    name, listed = objective.removeprefix("val/"), {}
    with place.stopwatch.timing("validation"), workers(place.device):
        if any(dataset.catalogue.unknown(dataset.val).values()):
            describe_rows(model, dataset.catalogue)
        if settings.needs_lists:
            lists = Lists(settings, dataset.share(place.world), place.stopwatch)
            listed = lists.measure(model)
            if sums is not None and name in lists.by_user:
                sums.append(
                    summed(lists.liked.users % TRIAL_GROUPS, TRIAL_GROUPS, lists.by_user[name])
                )
        forecast = Forecast.of(model, Batch.of(dataset.val, model.device))
        if sums is not None and name in (*ROWWISE, "rps", "ece", "fcp"):
            user = dataset.val.user
            sums.append(rating_sums(name, forecast, user % TRIAL_GROUPS, TRIAL_GROUPS, user))
        return with_objective(
            objective, model, dataset, cheap | settings.more_metrics, listed, forecast
        )
