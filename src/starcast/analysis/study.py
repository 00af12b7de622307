"""`starcast study`: do the Jaccard blocks add to the Pearson pair, and how many neighbours help?"""

import logging
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import pandas as pd
import torch
from tqdm import tqdm

from starcast.analysis.results import Analysis, output_folder, save
from starcast.data.dataset import Dataset
from starcast.data.loading import load_dataset
from starcast.data.settings import DataSettings
from starcast.data.splits import folds
from starcast.errors import require
from starcast.evaluation.errors import rmse
from starcast.models.contracts import DataDescription
from starcast.models.heads import OrdinalHead
from starcast.models.model import Batch
from starcast.models.neighbours import MAX_K, Neighbours, NeighbourSettings
from starcast.models.regression import Regression
from starcast.report import charts
from starcast.solvers.newton import NewtonSettings
from starcast.threads import workers
from starcast.training.schema import arguments_of, typed

log = logging.getLogger("starcast")
# What each set of blocks leaves out. The items' Jaccard is the only one on content.
LEFT_OUT = {"pearson": ("user jaccard", "item jaccard"), "all": (), "no content": ("item jaccard",)}
CLEAR = 2.0  # standard errors
CPU = torch.device("cpu")
Key = tuple[str, int]  # the blocks, and k


@dataclass
class Settings:
    data: DataSettings
    head: Any
    solver: Any
    model: Any
    out: str
    k: list[int]
    folds: int

    def __post_init__(self) -> None:
        require(
            self.k and 1 <= min(self.k) <= max(self.k) <= MAX_K,
            f"k must list numbers from 1 to {MAX_K}",
        )
        self.data.require_foldable(self.folds)
        require(self.head["name"] != "gaussian", "the study needs head=ordinal")
        self.solver = typed(NewtonSettings, arguments_of(self.solver), "solver.")
        self.model = typed(NeighbourSettings, arguments_of(self.model), "model.")
        self.k = sorted(set(self.k))
        self.model = replace(self.model, k_users=self.k[-1], k_items=self.k[-1])


def _scorer(dataset: Dataset, settings: Settings) -> Neighbours:
    return Neighbours.of(DataDescription.of(dataset), **vars(settings.model))


def _fit_all(
    scorer: Neighbours,
    dataset: Dataset,
    settings: Settings,
    l2: float,
    starts: dict[Key, Regression],
) -> dict[Key, Regression]:
    """Every model takes its columns from the regressors of the largest, and may start from it."""
    train, terms = Batch.of(dataset.train, CPU), scorer.columns()
    x, head = (
        scorer.regressors(train.user, train.item),
        OrdinalHead(dataset.scale, settings.head["link"]),
    )
    largest, fits = ("all", settings.k[-1]), dict[Key, Regression]()
    keys = [
        (b, k) for b in LEFT_OUT for k in (settings.k[-1:] if b == "no content" else settings.k)
    ]
    for blocks, k in sorted(keys, key=lambda key: key != largest):
        columns = [
            n
            for n, (block, place) in enumerate(terms)
            if block == "attribute" or (place <= k and block not in LEFT_OUT[blocks])
        ]
        start = starts.get((blocks, k), fits.get(largest))
        fit = Regression(x, train.rating, head, l2, torch.tensor(columns), start)
        fits[blocks, k] = fit.fit(settings.solver.steps)
    return {key: fits[key] for key in keys}


def _fold_errors(
    dataset: Dataset, settings: Settings, starts: dict[Key, Regression]
) -> pd.DataFrame:
    """RMSE by fold and model. Each fold builds its own proximities."""
    rows, ratings = [], dataset.train
    for held in tqdm(folds(ratings, settings.folds, settings.data.seed), unit="fold", disable=None):
        part, val = replace(dataset, train=ratings[~held]), Batch.of(ratings[held], CPU)
        scorer = _scorer(part, settings)
        x = scorer.regressors(val.user, val.item)
        fits = _fit_all(scorer, part, settings, settings.solver.l2, starts)
        rows.append({key: rmse(fit.predict(x), val.rating) for key, fit in fits.items()})
    return pd.DataFrame(rows)


def _paired(errors: pd.DataFrame, model: Key, other: Key) -> tuple[float, float]:
    """The mean change in RMSE from `other` to `model` over the folds, and its standard error."""
    change = errors[model] - errors[other]
    return change.mean(), change.sem()


def _table(fits: dict[Key, Regression], errors: pd.DataFrame, ks: list[int]) -> pd.DataFrame:
    rows, before = [], {k: smaller for smaller, k in pairwise(ks)}
    for (blocks, k), fit in fits.items():
        row = {"blocks": blocks, "k": k, "parameters": len(fit.free), "loglik": fit.log_likelihood}
        row |= {"aic": fit.aic, "rmse": errors[blocks, k].mean()}
        others = {"previous_k": (blocks, before.get(k, 0)), "pearson": ("pearson", k)}
        for name, other in others.items():
            if other in fits and other != (blocks, k):
                values = (*_paired(errors, (blocks, k), other), *fit.likelihood_ratio(fits[other]))
                keys = ("change", "change_se", "lr", "df", "p")
                row |= {f"{key}_vs_{name}": value for key, value in zip(keys, values, strict=True)}
        rows.append(row)
    return pd.DataFrame(rows)


def _coefficients(fits: dict[Key, Regression], scorer: Neighbours, levels: int) -> pd.DataFrame:
    parts, terms = [], scorer.columns()
    for (blocks, k), fit in fits.items():
        own = [("cutpoint", n) for n in range(1, levels)] + [terms[n] for n in fit.columns]
        part = pd.DataFrame(
            [(blocks, k, *term) for term in own], columns=["blocks", "k", "term", "place"]
        )
        parts.append(
            part.assign(estimate=fit.point.values.numpy(), std_error=fit.standard_errors().numpy())
        )
    return pd.concat(parts, ignore_index=True)


def verdict(errors: pd.DataFrame) -> str:
    """From the paired fold errors alone: rows share ratings, so the p-values are too small."""
    largest = max(k for _, k in errors)

    def against(blocks: str) -> str:
        model, other = ("all", largest), (blocks, largest)
        change, error = _paired(errors, model, other)
        effect = (
            "no clear change"
            if abs(change) <= CLEAR * error
            else "a gain"
            if change < 0
            else "a loss"
        )
        wins = (errors[model] < errors[other]).sum()
        figures = f"RMSE {change:+.4f}, standard error {error:.4f}"
        return f"{effect} ({figures}; better in {wins} of {len(errors)} folds, at k = {largest})"

    ks = [k for blocks, k in errors if blocks == "all"]
    best = min(ks, key=lambda k: errors["all", k].mean())
    gaps = {k: _paired(errors, ("all", k), ("all", best)) for k in ks}
    enough = min(k for k, (gap, error) in gaps.items() if gap <= CLEAR * error)
    return (
        f"Adding both Jaccard blocks to the Pearson pair: {against('pearson')}.\n"
        f"Adding content to the three blocks from ratings: {against('no content')}.\n"
        f"RMSE is lowest at k = {best}; the least k that is not clearly worse is {enough}."
    )


def study(settings: Settings) -> Analysis:
    folder = output_folder("study", settings.out, settings.data)
    dataset = load_dataset(settings.data)
    log.info(dataset.summary())
    plain = not dataset.contexts and dataset.train.weight is None
    require(plain, "the study takes neither data.context nor data.columns.weight")
    settings.model.require_feasible(dataset)
    dataset = replace(dataset.merged(), test=dataset.test[:0])
    with workers(CPU), torch.no_grad():
        scorer = _scorer(dataset, settings)
        fits = _fit_all(scorer, dataset, settings, 0.0, {})  # the tests need the plain likelihood
        # The optimum is unique, so starting at the whole fit's saves steps and leaks nothing.
        errors = _fold_errors(dataset, settings, fits)
        coefficients = _coefficients(fits, scorer, dataset.scale.levels)
    table = _table(fits, errors, settings.k)
    by_fold = [(b, k, n + 1, e) for (b, k), own in errors.items() for n, e in enumerate(own)]
    largest = coefficients[(coefficients.blocks == "all") & (coefficients.k == settings.k[-1])]
    outputs = {
        "study.csv": table,
        "folds.csv": pd.DataFrame(by_fold, columns=["blocks", "k", "fold", "rmse"]),
        "coefficients.csv": coefficients,
        "study.png": charts.study_curves(table),
        "coefficients.png": charts.study_coefficients(largest),
    }
    return Analysis(folder, save(folder, outputs), table, verdict(errors))
