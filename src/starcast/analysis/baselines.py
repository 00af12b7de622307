"""`starcast baselines`: the ladder of effects, and on request the hybrid and trained runs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from starcast.analysis.results import Analysis, output_folder, save
from starcast.data.dataset import Dataset
from starcast.data.loading import load_dataset
from starcast.data.ratings import Ratings
from starcast.data.settings import DataSettings
from starcast.data.values import index_of
from starcast.errors import require
from starcast.evaluation.errors import mae, rmse
from starcast.models.effects import EffectFitter, calendar
from starcast.report import charts

log = logging.getLogger("starcast")
PENALTIES = np.arange(1, 10.1, 0.25)


@dataclass
class Settings:
    data: DataSettings
    out: str
    penalty: float | None
    hybrid: bool
    runs: list[str]

    def __post_init__(self) -> None:
        usable = self.penalty is None or 0 <= self.penalty < np.inf
        require(usable, f"penalty must be at least 0, not {self.penalty}")


def errors(prediction: np.ndarray, ratings: Ratings) -> tuple[float, float]:
    """RMSE and MAE."""
    prediction = prediction.astype(np.float64, copy=False)
    return rmse(prediction, ratings.rating), mae(prediction, ratings.rating)


def penalty_curve(dataset: Dataset) -> pd.Series:
    """The validation RMSE of ridge item and user effects, by penalty."""
    require(len(dataset.val), "choosing the penalty needs data.val_fraction; or set penalty=5")
    fitter, val = EffectFitter(dataset.train, dataset.user_rows, dataset.items), dataset.val
    return pd.Series({p: errors(fitter.item_and_user(p).predict(val), val)[0] for p in PENALTIES})


def ladder(dataset: Dataset, penalty: float) -> tuple[dict[str, np.ndarray], pd.Series]:
    """Each model's test predictions, unclipped; and the genre coefficients of the last one."""
    train, test, items = dataset.train, dataset.test, dataset.items
    fitter = EffectFitter(train, dataset.user_rows, items)
    models = {"mean": fitter.nothing.predict(test)}
    genres = np.zeros(0)
    for name, effects in (
        ("item+user", fitter.item_and_user(0)),
        ("ridge item+user", fitter.item_and_user(penalty)),
    ):
        plain = name == "item+user"
        if plain:
            models["item"] = fitter.nothing.plus(effects.item).predict(test)
        models[name] = effects.predict(test)
        if plain and train.time is not None and test.time is not None:
            known = ~np.isnan(test.time)
            day = calendar(np.where(known, test.time, train.time[0]))[1]
            models[f"{name}+day"] = models[name] + fitter.day(effects)[day - 1] * known
        if len(items.years) > 1:
            name, effects = f"{name}+year", effects.plus(fitter.year(effects))
            if plain or not items.genre_names:
                models[name] = effects.predict(test)
        if items.genre_names:
            genres = fitter.genres(effects)
            models[f"{name}+genre"] = effects.plus(items.genres @ genres).predict(test)
    return models, pd.Series(genres, items.genre_names)


def _run_predictions(folder: Path, dataset: Dataset) -> np.ndarray:
    from starcast.devices import choose_device  # PyTorch is slow to import
    from starcast.inference.store import load_model

    trained, test = load_model(folder, choose_device("auto", "device")), dataset.test
    users, items = (
        np.append(index_of(ids, own), np.int32(len(own)))
        for ids, own in zip(
            (dataset.user_ids, dataset.item_ids), trained.catalogue.ids, strict=True
        )
    )
    same = [*trained.catalogue.contexts] == [*dataset.contexts]
    require(same, f"{folder} has other contexts; use its data settings")
    test = replace(test, user=users[test.user], item=items[test.item])
    require((test.user < users[-1]).any(), f"{folder} knows none of the test rows' users")
    require(trained.history, f"{folder} has no history to show that it was not fitted on test rows")
    assert trained.history is not None
    seen = trained.history.holds(test).sum()
    require(not seen, f"{folder} was fitted on {seen:,} of the test rows; use its data settings")
    return trained.predict(test)[0]


def _hybrid_predictions(dataset: Dataset) -> np.ndarray:
    from starcast.training.direct import configure, fit_dataset  # Lightning is slow to import
    from starcast.training.settings import check

    return fit_dataset(check(configure({"model": "neighbours"})), dataset).predict(dataset.test)[0]


def _omissions(dataset: Dataset) -> Iterator[str]:
    if dataset.train.time is None or dataset.test.time is None:
        yield "No day effect: the ratings' times are absent or all equal"
    if len(dataset.items.years) < 2:
        yield "No year effect: the items' years are absent or all equal"
    if dataset.contexts or dataset.train.weight is not None:
        yield "The baselines leave contexts and weights unused"
    if not dataset.items.genre_names:
        yield "No genre effect: the items have no genres"


def baselines(settings: Settings) -> Analysis:
    folder = output_folder("baselines", settings.out, settings.data)
    dataset = load_dataset(settings.data)
    log.info("\n".join([dataset.summary(), *_omissions(dataset)]))
    require(len(dataset.test), "there are no test rows: set data.test_fraction or data.test_path")
    whole = dataset.merged()
    more = {run: _run_predictions(Path(run).expanduser(), dataset) for run in settings.runs}
    if settings.hybrid:
        more = {"neighbours": _hybrid_predictions(whole)} | more

    curve = penalty_curve(dataset) if len(dataset.val) or settings.penalty is None else None
    penalty, how = settings.penalty, "as given"
    if penalty is None:
        assert curve is not None
        penalty, how = float(curve.idxmin()), "chosen on the validation rows"
    models, genres = ladder(whole, penalty)
    scores = [(name, *errors(p, dataset.test)) for name, p in (*models.items(), *more.items())]
    table = pd.DataFrame(scores, columns=["model", "rmse", "mae"])
    outputs = {
        "baselines.csv": table,
        "penalty.png": None if curve is None else charts.penalty_curve(curve, penalty),
        "genres.png": charts.bars(genres.sort_values(), "Genre coefficients", "rating")
        if len(genres)
        else None,
    }
    return Analysis(
        folder, save(folder, outputs), table, f"The ridge penalty is {penalty:g}, {how}."
    )
