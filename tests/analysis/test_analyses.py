import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import FILES, SHORT, planted, train

import starcast
from starcast import StarcastError
from starcast.cli.main import main
from starcast.models.effects import loess

SPLIT = [*FILES, "data.test_path=test.csv"]


def split():
    ratings = planted(users=80, items=60).drop(columns="score")
    ratings["time"] = np.random.default_rng(0).integers(1.5e9, 1.6e9, len(ratings))
    test = ratings.sample(frac=0.2, random_state=0)
    ratings.drop(test.index).to_csv("ratings.csv", index=False)
    test.to_csv("test.csv", index=False)
    return ratings.assign(test=ratings.index.isin(test.index))


def test_the_ladder_follows_its_definitions(capsys):
    items = (rows := split()).merge(pd.read_csv("items.csv"), how="left")
    rows["year"], rows["day"] = items.title.str[-5:], pd.to_datetime(rows.time, unit="s").dt.day
    hot, fit = items.genres.str.get_dummies().to_numpy(), ~rows.test

    def less(left, key, penalty=0):
        groups = left[fit].groupby(rows[key])
        return left - rows[key].map(groups.sum() / (groups.size() + penalty))

    def less_genres(left):
        return left - hot @ np.linalg.lstsq(hot[fit], left[fit])[0]

    mean = rows.rating - rows.rating[fit].mean()
    both, ridge = (less(less(mean, "item", p), "user", p) for p in (0, 5.25))
    days = both[fit].groupby(rows.day).mean()
    residuals = {
        "mean": mean,
        "item": less(mean, "item"),
        "item+user": both,
        "item+user+day": both - loess(days.index.to_numpy(), days.to_numpy(), rows.day.to_numpy()),
        "item+user+year": less(both, "year"),
        "item+user+year+genre": less_genres(less(both, "year")),
        "ridge item+user": ridge,
        "ridge item+user+year+genre": less_genres(less(ridge, "year")),
    }
    main(["baselines", *SPLIT, "penalty=5.25", "out=run"])
    table = pd.read_csv("run/baselines.csv")
    assert list(table) == ["model", "rmse", "mae"] and table.model.tolist() == list(residuals)
    expected = [
        ((e[rows.test] ** 2).mean() ** 0.5, e[rows.test].abs().mean()) for e in residuals.values()
    ]
    np.testing.assert_allclose(table[["rmse", "mae"]], expected, atol=1e-10)
    assert f"{table.rmse[0]:.6f}" in capsys.readouterr().out
    assert {path.name for path in Path("run").glob("*.png")} == {"penalty.png", "genres.png"}


def test_loess_equals_rs():
    """predict(loess(sin(x / 4) ~ x, span = 1, surface = "direct")), for x = 1:31."""
    x = np.arange(1, 32)
    np.testing.assert_allclose(
        loess(x, np.sin(x / 4), np.array([1, 10, 20, 31])),
        [0.902971, 0.184841, -0.726606, 1.360406],
        atol=1e-6,
    )


def test_test_rows_do_not_choose_the_penalty():
    rows = split()
    first = starcast.baselines(*SPLIT)
    rows[rows.test].assign(rating=1).to_csv("test.csv", index=False)
    second = starcast.baselines(*SPLIT)
    assert first.verdict == second.verdict and "validation" in first.verdict
    assert (first.table.rmse < second.table.rmse).all()


def test_runs_and_the_hybrid_join_the_ladder_unless_they_saw_the_test_rows():
    split()
    starcast.explore(*SPLIT, "out=run")  # which leaves the folder free for a run
    run = train(*SPLIT, *SHORT["sgd"], "out=run")
    table = starcast.baselines(*SPLIT, "runs=[run]", "hybrid=true").table.set_index("model")
    assert table.rmse["run"] == pytest.approx(run.metrics["test/rmse"], abs=1e-6)
    assert table.rmse["neighbours"] < table.rmse["item"]
    with pytest.raises(StarcastError, match=r"run was fitted on \d+ of the test rows"):
        starcast.baselines(*FILES, "data.seed=1", "runs=[run]")


def report(*overrides):
    page = starcast.explore("data=file", "data.path=ratings.csv", *overrides).files[0].read_text()
    figures = [base64.b64decode(code) for code in re.findall(r'base64,([^"]+)', page)]
    labels = {text for svg in figures for text in ElementTree.fromstring(svg).itertext()}
    return page, re.sub(r"(<[^>]+>|\s)+", " ", page), labels


def test_the_report_states_the_facts_and_keeps_text_as_text():
    rows = ["a,1,4,0", "a,1,5,90000", "a,2,2.5,40000000", "b,1,3,0", "b,3,,0", "c,3,1,0"]
    Path("ratings.csv").write_text("user,item,rating,time\n" + "\n".join(rows))
    Path("items.csv").write_text(
        "item,title,genres\n1,<script>x</script> (1990),$\\x$ <b>|中文\n"
        "2,B (2000),中文\n3,C,\n4,D,\n"
    )
    page, text, labels = report("data.items=items.csv")
    for fact in (
        "Ratings 4 Users 3 Rated items 3 Sparsity 55.56% Mean rating 2.875",
        "no rating, skipped 1 Repeated ratings of a pair, dropped 1",
        "75.0% of the ratings are whole stars",
        "中文 2 3 3.500",
        "Items with no genre: 2, with 1 ratings",
    ):
        assert fact in text
    assert "<script" not in page and "&lt;script&gt;x" in page and "http" not in page
    assert {"$\\x$ <b>", "Mean rating by day of month", "Mean rating by release year"} < labels


def test_sections_without_data_are_left_out_with_a_line():
    Path("ratings.csv").write_text("a,1,4,7\nb,2,2,7\n")
    _, text, labels = report()
    for part in ("by day of month is", "by year of rating is", "by release year is", "Genres are"):
        assert f"{part} left out" in text
    assert "Ratings by value" in labels and not any("Mean rating" in label for label in labels)


@pytest.mark.parametrize("content_matters", [True, False])
def test_the_study_finds_content_only_where_it_was_planted(content_matters, capsys):
    rng = np.random.default_rng(0)
    genre = rng.integers(0, 8, 600)
    user, item = np.nonzero(rng.random((60, 600)) < 0.06)
    taste = rng.normal(size=(60, 8))[user, genre[item] * content_matters]
    rating = 1 + np.searchsorted([-1, 0, 1], taste + rng.normal(0, 0.6, len(user)))
    pd.DataFrame({"user": user, "item": item, "rating": rating}).to_csv("ratings.csv", index=False)
    pd.DataFrame({"genres": genre}).to_csv("items.csv", index_label="item")
    main(["study", *FILES[:3], "k=[2,4]", "folds=4", "out=run"])
    assert ("from ratings: a gain" in capsys.readouterr().out) == content_matters

    table = pd.read_csv("run/study.csv", index_col=["blocks", "k"])
    folds = pd.read_csv("run/folds.csv").pivot(index="fold", columns=["blocks", "k"], values="rmse")
    row, change = table.loc["all", 4], folds["all", 4] - folds["pearson", 4]
    assert (row.change_vs_pearson, row.change_se_vs_pearson) == pytest.approx(
        (change.mean(), change.sem())
    )
    assert row.lr_vs_previous_k == pytest.approx(2 * (row.loglik - table.loglik["all", 2]))
    assert row.aic == pytest.approx(2 * row.parameters - 2 * row.loglik) and row.df_vs_pearson == 8
    coefficients = pd.read_csv("run/coefficients.csv").query("blocks == 'all' and k == 4")
    assert coefficients.std_error.count() == row.parameters == 3 + 4 * 4 + 2
