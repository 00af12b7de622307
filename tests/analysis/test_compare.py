"""`starcast compare`, `starcast split`, and the leaderboard's ties."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FILES, SHORT, planted, train

import starcast
from starcast import StarcastError
from starcast.cli.main import main
from starcast.evaluation import paired


def test_the_intervals_cover_the_true_difference():
    """Users differ in their numbers of rows, and in which model suits them."""
    rng, bootstrap, covered = np.random.default_rng(0), paired.Bootstrap(200), []
    for _ in range(400):
        user = np.repeat(np.arange(200), rng.geometric(0.1, 200))
        shared = rng.normal(0, 1, len(user))
        errors = [shared + rng.normal(0, spread, 200)[user] for spread in (0.3, 0.4)]
        first, second = (paired.summed(user, 200, own**2) for own in errors)
        [(_, low, high)] = bootstrap.differences("rmse", first, [second])
        covered.append(low <= 1.16**0.5 - 1.09**0.5 <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_compare_agrees_with_the_runs_and_refuses_unlike_ones(capsys):
    frame = planted(users=150, items=80).drop(columns="score")
    common = [*SHORT["sgd"], "logger=none"]
    good = train(*FILES, *common, "out=<good>")
    poor = train(*FILES[:2], *common, "solver.lr=0.001", "out=poor")
    found = starcast.compare("<good>", "poor")
    table = found.table.set_index(["metric", "run"])
    for (metric, name), row in table.iterrows():
        assert row.value == pytest.approx(
            (poor if name == "poor" else good).metrics[f"test/{metric}"], abs=1e-5
        )
    rmse = table.loc["rmse", "poor"]
    assert 0 < rmse.low < rmse.difference < rmse.high and rmse.verdict == "worse"
    assert set(found.settings.setting) == {"data.items", "data.users", "solver.lr"}
    assert set(found.groups[found.groups.run == "poor"].groupby("by").rows.sum()) == {
        good.metrics["test/count"]
    }
    main(["compare", "<good>", "poor", "-o", "page.html"])
    assert "worse" in capsys.readouterr().out
    assert "Item popularity" in (page := Path("page.html").read_text()) and "<good>" not in page

    more = train(*FILES, *common, "refit=train+val", "out=more").metrics["test/ndcg@10"]
    listed = starcast.compare("<good>", "more").table.query("metric == 'ndcg@10'").value.tolist()
    assert listed[0] > good.metrics["test/ndcg@10"] and listed[1] == pytest.approx(more)

    train(*FILES, *common, "data.seed=1", "out=other")
    with pytest.raises(StarcastError, match="hold out different rows"):
        starcast.compare("poor", "other")
    with pytest.raises(StarcastError, match="poor was fitted on"):
        starcast.compare("poor", "other", ratings=frame)
    both = starcast.split("poor")["test"].merge(starcast.split("other")["test"])
    assert f"{len(both)} ratings" in starcast.compare("poor", "other", ratings=both).rows


def test_split_writes_the_rows_that_the_run_scored(study):
    main(["split", str(study / "run"), "-o", "rows"])
    parts = {name: pd.read_csv(f"rows/{name}.csv", dtype=str) for name in ("train", "val", "test")}
    given = {name: pd.read_csv(study / f"{name}.csv", dtype=str) for name in ("ratings", "test")}
    assert len(pd.concat([parts["train"], parts["val"]]).merge(given["ratings"])) == len(
        given["ratings"]
    )
    assert len(parts["test"].merge(given["test"])) == len(given["test"])
    scored = starcast.load(study / "run").evaluate("rows/val.csv")
    assert scored["test/rmse"] == pytest.approx(
        pd.read_json(study / "run/metrics.json", typ="series")["val/rmse"], abs=1e-5
    )


def test_the_leaderboard_marks_what_cannot_be_told_from_the_winner():
    planted(users=150, items=80)
    run = train(*FILES, *SHORT["sgd"], "-m", "solver.lr=0.001,0.6,0.6001", "logger=none")
    assert pd.read_csv(run.folder / "leaderboard.csv").tied.tolist() == ["yes", "yes", "no"]
