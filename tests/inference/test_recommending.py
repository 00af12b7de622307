import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import planted

import starcast
from starcast import StarcastError
from starcast.cli.main import main
from starcast.data.titles import Titles


@pytest.fixture(scope="module")
def model(study):
    return starcast.load(study / "run", "cpu")


def rated(study):
    return pd.concat(pd.read_csv(study / name, dtype=str) for name in ("ratings.csv", "test.csv"))


def recommended(*words):
    main(["recommend", *map(str, words), "-o", "out.csv"])
    return pd.read_csv("out.csv", dtype={"user": str, "item": str})


@pytest.mark.parametrize("n", [1, 7, 500])
@pytest.mark.parametrize("by", ["watch", "rating"])
def test_lists_equal_a_sort_of_every_unrated_item(study, model, by, n):
    users, items = (ids.to_pylist() for ids in model.trained.catalogue.ids)
    grid = pd.MultiIndex.from_product([users, items], names=["user", "item"]).to_frame(index=False)
    grid, exposure = model.predict(grid, probabilities=True), model.trained.exposure
    watch = (exposure.user_factors[:-1] @ exposure.item_factors[:-1].T).clamp(min=1e-9)
    grid["high"] = grid.p_4 + grid.p_5
    grid["value"] = grid.prediction if by == "rating" else grid.high * watch.numpy().ravel()
    seen = pd.MultiIndex.from_frame(rated(study)[["user", "item"]])
    unrated = grid.set_index(["user", "item"]).drop(seen, errors="ignore")
    expected = (
        unrated.sort_values(["user", "value"], ascending=[True, False]).groupby("user").head(n)
    )

    lists = model.recommend(n=n, by=by)
    found = unrated.loc[pd.MultiIndex.from_frame(lists[["user", "item"]])]
    np.testing.assert_allclose(found.value, expected.value, rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(
        lists[["prediction", "p_high"]], found[["prediction", "high"]], atol=1e-5
    )
    assert (lists["rank"] == lists.groupby("user").cumcount() + 1).all()


def test_a_user_of_the_test_file_alone_is_not_offered_what_they_rated(study, capsys):
    lists = recommended(study / "run", "--user", "stranger", "nobody", "-n", 400)
    own = set(rated(study).query("user == 'stranger'").item)
    offered = lists.groupby("user").item.agg(set)
    assert offered["nobody"] - offered["stranger"] == own and len(offered["nobody"]) == 400
    assert "2 of the users have no ratings" in capsys.readouterr().err


def test_filters_and_a_file_of_users(study):
    items = pd.read_csv(study / "items.csv", dtype=str)
    Path("users.txt").write_text("user\n5\n\n3\n5\n")
    items.title[:200].to_csv("candidates.txt", index=False, header=False)
    Path("skip.txt").write_text("".join(f"{n}\n" for n in range(50)))
    filters = ["--genre", "drama", "--min-year", 1985, "--max-year", 1990, "--exclude", "skip.txt"]
    lists = recommended(
        study / "run", "--users", "users.txt", "--candidates", "candidates.txt", *filters, "-n", 99
    )
    items = items[50:200]
    passing = items[
        items.genres.str.contains("Drama", na=False) & items.title.str.contains(r"\(1990")
    ]
    assert lists.user.unique().tolist() == ["5", "3"]
    assert set(lists.query("user == '3'").item) == set(passing.item) - set(
        rated(study).query("user == '3'").item
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"genres": "Western"}, "no genre 'Western'; the model has Comedy, Drama, Horror"),
        ({"candidates": ["tt1"]}, "knows no item in the candidates, such as 'tt1'"),
        ({"n": 0}, "at least 1"),
    ],
)
def test_bad_requests(model, options, message):
    with pytest.raises(StarcastError, match=message):
        model.recommend(1, **options)


@pytest.fixture(scope="module")
def circles():
    """Four circles of users, each of which watches its own 40 items. Even items are liked."""
    rng = np.random.default_rng(0)
    own = np.arange(400)[:, None] % 4 == np.arange(160) // 40
    user, item = np.nonzero(rng.random(own.shape) < np.where(own, 0.5, 0.01))
    frame = pd.DataFrame({"user": user, "item": item, "rating": 4 - item % 2 * 3 + user % 2})
    held = rng.random(len(frame)) < 0.2
    return starcast.fit(frame[~held], solver="sgd", rank=2), frame[~held], frame[held]


def test_the_default_list_is_of_what_a_user_would_watch_and_like(circles):
    model, _, _ = circles
    lists = model.recommend(n=3).astype({"user": int, "item": int})
    assert ((lists.item // 40 == lists.user % 4) & (lists.item % 2 == 0)).mean() > 0.95
    assert (model.similar(3, n=5).item.astype(int) < 40).all()


def test_list_metrics_follow_their_definitions(circles):
    model, train, test = circles
    liked = test[test.rating >= 4].astype(str).groupby("user").item.agg(set)
    popular = (
        train.item.astype(str)
        .value_counts()
        .sort_index()
        .sort_values(ascending=False, kind="stable")
    )
    seen = train.astype(str).groupby("user").item.agg(set)
    lists = {
        "test": model.recommend(liked.index).groupby("user").item.agg(list),
        "popular": {u: [i for i in popular.index if i not in seen[u]][:10] for u in liked.index},
    }
    metrics, gain = model.evaluate(test), 1 / np.log2(np.arange(2, 12))
    for name, offered in lists.items():
        hits = np.array([[i in liked[u] for i in offered[u]] for u in liked.index])
        ideal = [gain[: len(own)].sum() for own in liked]
        assert metrics[f"{name}/ndcg@10"] == pytest.approx((hits @ gain / ideal).mean())
        assert metrics[f"{name}/recall@10"] == pytest.approx((hits.sum(1) / liked.map(len)).mean())
        assert (
            metrics[f"{name}/coverage@10"]
            == len({i for u in liked.index for i in offered[u]}) / 160
        )
    assert metrics["test/ndcg@10"] > 2 * metrics["popular/ndcg@10"]


def test_held_out_rows_can_be_hits_but_teach_the_would_watch_part_nothing(study, model):
    assert model.evaluate(study / "test.csv")["test/recall@10"] > 0
    train = pd.read_csv(study / "ratings.csv")
    alone = starcast.fit(
        train, study / "items.csv", solver="sgd", settings={"data.val_fraction": 0.1}
    )
    assert alone.trained.exposure.item_factors.equal(model.trained.exposure.item_factors)


@pytest.mark.parametrize(("solver", "head"), [("gibbs", "ordinal"), ("sgd", "gaussian")])
def test_users_folded_in_are_predicted_like_users_trained_on(solver, head):
    ratings = planted(timed=True, density=0.5).drop(columns="score")
    test = ratings.sample(frac=0.3, random_state=0)
    train, test = ratings.drop(test.index), test[test.user < 40]
    settings = {"solver.sweeps": 50} if solver == "gibbs" else {}
    whole, part = (
        starcast.fit(rows, rank=4, solver=solver, head=head, settings=settings)
        for rows in (train, train[train.user >= 40])
    )
    folded = part.fold_in(train[train.user < 40])
    trained, new, unknown = (m.evaluate(test)["test/rmse"] for m in (whole, folded, part))
    assert new < trained + 0.015 < unknown - 0.1
    with pytest.raises(StarcastError, match="only the users folded in"):
        folded.predict(train[-1:])


EXPORTS = {
    "items": ("item,rating\n7,5\n8,1\n9,3\nnone,2\n", []),
    "no header": ("7 5\n8 1\n9 3\nnone 2\n", []),
    "own scale": ("item,rating\n7,100\n8,0\n9,50\nnone,2\n", ["--scale", "0,100"]),
    "titles": ("Title;Rating\nfilm 7;5\nFILM 8;1\nThe Film 9;3\nnone;2\n", []),
    "letterboxd": (
        "Date,Name,Year,Letterboxd URI,Rating\n,Film 7,,x,5\n,Film 8,,x,0.5\n,Film 9,,x,3\n"
        ",none,,x,2\n,Film 9,,x,\n",
        [],
    ),
    "imdb": (
        "Const,Your Rating,Title,IMDb Rating,Year\nt1,10,Film 7,6.1,\nt2,1,Film 8,7.2,\n"
        "t3,5,Film 9,8.0,\nt4,2,none,5.5,\n",
        [],
    ),
}


@pytest.mark.parametrize("form", EXPORTS)
def test_a_new_users_ratings_in_any_form_give_one_list(study, model, form, capsys):
    Path("mine.csv").write_text(EXPORTS[form][0])
    lists = recommended(study / "run", "--ratings", "mine.csv", "-n", 400, *EXPORTS[form][1])
    expected = model.fold_in(pd.DataFrame({"item": [7, 8, 9], "rating": [5, 1, 3]})).recommend(
        n=400
    )
    assert lists.item.tolist() == expected.item.tolist() and not {"7", "8", "9"} & set(lists.item)
    np.testing.assert_allclose(lists.prediction, expected.prediction, atol=1e-5)
    assert re.search(r"Matched 3 ratings.*\. Not matched:\n  none\n", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,rating\n7,5\n8,9\n", "line 3: '9' is off the rating scale.*--scale"),
        ("item,rating\ntt7,5\n", "knows no item in mine.csv, such as 'tt7'"),
        ("title,year\nFilm 7,1990\n", "needs the columns item and rating"),
    ],
)
def test_bad_new_ratings(model, text, message):
    Path("mine.csv").write_text(text)
    with pytest.raises(StarcastError, match=message):
        model.fold_in("mine.csv")


@pytest.mark.parametrize("text", ["item,rating\n", "item,rating\n7,\n"])
def test_a_user_with_no_ratings_gets_the_newcomers_list(study, model, text):
    Path("mine.csv").write_text(text)
    lists = recommended(study / "run", "--ratings", "mine.csv")
    assert lists.item.tolist() == model.recommend("nobody").item.tolist()
    assert lists.p_high.mean() > 0.6


CATALOGUE = {
    "Matrix, The (1999)": 1999,
    "Seven (a.k.a. Se7en) (1995)": 1995,
    "Amelie (Fabuleux destin d'Amélie Poulain, Le) (2001)": 2001,
    "Hamlet (1948)": 1948,
    "Hamlet (1996)": 1996,
    "(500) Days of Summer (2009)": 2009,
    "Fast & Furious (2009)": 2009,
    "Fast and the Furious, The (2001)": 2001,
    "Avventura, L' (1960)": 1960,
}


@pytest.mark.parametrize(
    ("title", "year", "rows"),
    [
        ("The Matrix", 1999, [0]),
        ("matrix", None, [0]),
        ("The Matrix", 2021, []),
        ("Se7en", 1995, [1]),
        ("Amélie", 2002, [2]),
        ("Le Fabuleux Destin d\u2019Amélie Poulain", None, [2]),
        ("Hamlet", None, [3, 4]),
        ("Hamlet (1996)", None, [4]),
        ("500 Days of Summer", 2009, [5]),
        ("Fast and Furious", None, [6]),
        ("L'Avventura", 1960, [8]),
        ("", None, []),
    ],
)
def test_titles(title, year, rows):
    assert Titles([*CATALOGUE], [*CATALOGUE.values()], [1] * 9).match(title, year) == rows


def test_an_explanation_adds_up_to_the_prediction(study, model, capsys):
    told = model.explain(3, "film 12")
    direct = model.predict(pd.DataFrame({"user": [3], "item": [12]}), probabilities=True).iloc[0]
    assert told.terms.rating.iloc[-1] == pytest.approx(direct.prediction, abs=1e-5)
    np.testing.assert_allclose(told.probabilities, direct.iloc[3:].astype(float), atol=1e-6)
    assert {"user", "item", "item drift", "taste"} < set(told.terms.term)
    main(["explain", str(study / "run"), "--user", "3", "--item", "12"])
    assert f"Predicted rating: {direct.prediction:.2f}" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"did you mean 'Film 12 \(\d+\)' \(id 12\)"):
        main(["similar", str(study / "run"), "--item", "Film 12 (1850)"])
