from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FILES, SHORT, events, hparams, parameters, planted, train

import starcast
from starcast.data.ratings import Ratings
from starcast.data.scale import Scale
from starcast.evaluation.full import Evaluation
from starcast.report.figures import confusion_counts


@pytest.mark.parametrize("solver", SHORT)
def test_every_solver_fills_every_tab(solver):
    planted()
    run = train(*FILES, *SHORT[solver], "model.rank=3")
    log, epoch = events(run.folder), run.metrics["epochs"]
    curves = {f"{part}/{name}" for part in ("train", "val") for name in ("rmse", "mae", "nll")}
    assert curves <= set(log.Tags()["scalars"])

    def at_kept_epoch(tag):
        return {event.step: event.value for event in log.Scalars(tag)}[epoch]

    assert at_kept_epoch("val/rmse") == pytest.approx(run.metrics["val/rmse"])
    assert at_kept_epoch("train/ratings_per_second") > 0
    cutpoints = starcast.load(run.folder).model.head.cutpoints().tolist()
    assert [at_kept_epoch(f"weights/cutpoints/{n}_{n + 1}") for n in range(1, 5)] == pytest.approx(
        cutpoints
    )

    tables = ("user_factors", "item_factors", "user_bias", "item_bias", "year_bias", "genre_bias")
    assert set(log.Tags()["histograms"]) == {f"weights/{name}" for name in tables}
    assert log.Histograms("weights/genre_bias")[-1].histogram_value.num == 3
    assert set(log.Tags()["images"]) == {
        "val_figures/reliability",
        "val_figures/confusion",
        "val_figures/error_by_activity",
    }
    assert hparams(log).items() >= {"model.rank": 3, "solver.name": solver}.items()
    assert log.Scalars("final/test_rmse")[0].value == pytest.approx(run.metrics["test/rmse"])


def test_the_projector_labels_each_vector_whatever_its_title():
    planted(items=30)
    items = pd.read_csv("items.csv")
    items.loc[7, ["title", "genres"]] = ["A\ttab and\na line", "Drama|Comedy"]
    items.to_csv("items.csv", index=False)
    run = train(*FILES, *SHORT["sgd"], "model.rank=3")
    folder = next(Path(run.folder, "tensorboard").glob("*/item_factors"))
    labels, vectors = (
        pd.read_csv(folder / "metadata.tsv", sep="\t"),
        np.loadtxt(folder / "tensors.tsv"),
    )
    [row] = labels.index[labels.item == 7]
    assert (len(labels), labels.title[row], labels.genres[row]) == (
        30,
        "A tab and a line",
        "Comedy|Drama",
    )
    index = pd.read_parquet(run.folder / "model/items.parquet").id.tolist().index("7")
    np.testing.assert_allclose(
        vectors[row], parameters(run)["scorer.item_factors"][index], atol=1e-5
    )


def test_confusion_counts_ratings_against_the_nearest_level():
    rating, prediction = np.array([1.0, 1, 3, 2]), np.array([1.4, 1.6, 2.9, 3.0])
    counts, _ = confusion_counts(
        Evaluation(Ratings(rating, rating, rating), prediction, {}, None), Scale(1, 3, 3)
    )
    assert counts.tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 1]]
