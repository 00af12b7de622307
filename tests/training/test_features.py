"""Features of items and users, contexts and weights, on planted ratings."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import OWN, SHORT, assert_identical, dataset, events, interrupted, train

import starcast
from starcast import StarcastError
from starcast.cli.main import main
from starcast.data.schema import Feature, Sparse, kind_of
from starcast.models.ridge import Ridge

WORDS = ["data=file", "data.path=ratings.csv", "data.items=items.csv", "data.users=users.csv"]
QUICK = [*WORDS, "data.test_path=test.csv", "model.rank=2"]
CONTEXT = ["data=file", "data.path=trips.csv", "data.context=[Time,heat]", "model.rank=2"]
PRAISE, BLAME = "a splendid and moving tale", "an awful and tedious tale"


def levels(score, rng):
    return np.clip(np.round(3 + score + rng.normal(0, 0.5, len(score))), 1, 5).astype(int)


@pytest.fixture(autouse=True)
def items(scratch_folder):
    """The studio, the price and the blurb set an item's bias; the cast and a user's club, taste.

    A fifth of the items are rated in test.csv alone.
    """
    rng, size = np.random.default_rng(0), 400
    studio, price, good = rng.integers(0, 70, size), rng.random(size), rng.random(size) < 0.5
    cast, club = rng.integers(0, 12, (size, 2)), rng.integers(0, 2, 100)
    bias = rng.normal(0, 0.6, 70)[studio] + price - 0.5 + 0.8 * (good - 0.5)
    user, item = np.nonzero(rng.random((100, size)) < 0.25)
    score = bias[item] + (cast % 2 - 0.5).sum(1)[item] * (2 * club[user] - 1)
    ratings = pd.DataFrame({"user": user, "item": item, "rating": levels(score, rng)})
    ratings[item % 5 > 0].to_csv("ratings.csv", index=False)
    ratings[item % 5 == 0].to_csv("test.csv", index=False)
    table = {
        "item": range(size),
        "studio": [f"Studio {n}" for n in studio],
        "price": price,
        "cast": [f"Actor {a}|Actor {b}" for a, b in cast],
        "blurb": [f"{PRAISE if own else BLAME} of no {n}" for n, own in enumerate(good)],
        "noise": rng.integers(0, 9, size),
        "url": [f"http://films/{n}" for n in range(size)],
    }
    (table := pd.DataFrame(table)).to_csv("items.csv", index=False)
    pd.DataFrame({"club": np.array(["Red", "Blue"])[club]}).to_csv("users.csv", index_label="user")
    return table


@pytest.fixture
def trips():
    """Each pair is rated in three contexts. Users differ in how they take to weekends."""
    rng = np.random.default_rng(0)
    user, item = (np.repeat(own, 3) for own in np.nonzero(rng.random((60, 40)) < 0.4))
    weekend, heat = np.tile([0, 1, -1], len(user) // 3), rng.random(len(user))
    score = (
        weekend * (0.4 + rng.normal(0, 0.6, 60)[user])
        + heat
        - 0.5
        + rng.normal(0, 0.5, (60, 40))[user, item]
    )
    frame = {"user": user, "item": item, "rating": levels(score, rng), "heat": heat.round(2)}
    frame = pd.DataFrame(frame | {"Time": np.array(["", "Weekend", "Weekday"])[weekend]})
    frame.to_csv("trips.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("a", ["TV", "Film", "", "TV"], "category"),
        ("a", [*map(str, range(50)), "Unknown"], "number"),
        ("zip_code", [*map(str, range(50))], "category"),
        ("a", ["1995-11-22", "2001-01-02", "n/a"], "date"),
        ("a", ["22/11/1995", "13/01/2001"], "date"),
        ("a", ["22 Nov 1995", "02 Jan 2001"], "date"),
        ("a", ["02/11/1995", "03/01/2001"], "category"),
        ("a", ["A B|C", "C", "D|A B"], "set"),
        ("a", ["['x', 'y']", "['y']"], "set"),
        ("a", ["Ann Lee, Bo Wu", "Bo Wu"], "set"),
        ("a", [f"{PRAISE}, told over many long years", f"{BLAME} of a dog"], "text"),
        ("a", ["[0.5, -1e-3]", "[1, 2]"], "vector"),
    ],
)
def test_kinds(name, cells, kind):
    assert kind_of(name, cells) == kind
    feature = Feature.learned(name, cells * 2, None, 2)
    assert feature.encode(["", *cells]).shape == (len(cells) + 1, len(feature.values))
    assert not feature.encode([""]).any() and feature.encode(cells).any()


def test_ridge_equals_the_normal_equations(monkeypatch):
    monkeypatch.setattr("starcast.models.ridge.TOLERANCE", 1e-4)
    rng, theta = np.random.default_rng(0), torch.tensor([0.5, 2.0])
    narrow, weight, y = (
        rng.normal(size=(50, 3)).astype(np.float32),
        torch.rand(50) + 0.1,
        torch.randn(50, 2),
    )
    wide = Sparse(np.arange(51), rng.integers(0, 30, 50), np.ones(50, np.float32), 30)
    found = Ridge([narrow, wide], weight).solve(theta, y)
    x = torch.from_numpy(np.hstack([np.ones((50, 1), np.float32), narrow, wide.dense()]))
    weighted, prior = x.T * weight / weight.mean(), torch.tensor([10, *[0.5] * 3, *[2.0] * 30])
    expected = torch.linalg.solve(weighted @ x + (1 / prior).diag(), weighted @ y)
    torch.testing.assert_close(torch.cat(found.slopes), expected[1:], atol=2e-3, rtol=0)


@pytest.mark.parametrize("solver", SHORT)
def test_unrated_items_are_predicted_from_every_useful_column(solver, caplog):
    caplog.set_level("INFO", "starcast")
    words = [*QUICK, *SHORT[solver], *["solver.epochs=20"] * (solver != "gibbs")]
    run, bare = train(*words), train(*words, "data.items=null")
    assert run.metrics["test/rmse"] < min(0.78, bare.metrics["test/rmse"] - 0.3)
    assert "studio (category, 6" in caplog.text and "left unused column 'url'" in caplog.text
    assert (
        min(run.metrics[f"worth/bias/item/{name}"] for name in ("studio", "price", "blurb")) > 0.05
    )
    assert run.metrics["worth/taste/item/cast"] > 0.5 < run.metrics["worth/taste/user/club"]
    assert run.metrics["worth/bias/item/noise"] < 0.005
    assert events(run.folder).Scalars("worth/taste/item/cast")[0].value > 0.5


def test_items_and_users_that_arrive_later(items, capsys):
    items[items.item % 5 > 0].to_csv("known.csv", index=False)
    run = train(*QUICK, *SHORT["gibbs"], "data.items=known.csv", "out=run")
    test = pd.read_csv("test.csv")
    starcast.export("run/checkpoints/best.ckpt", "shipped")
    for folder in ("run", "shipped"):
        main(["predict", folder, "test.csv", "--items", "items.csv", "-o", "out.csv"])
        error = (pd.read_csv("out.csv").prediction - test.rating).pow(2).mean() ** 0.5
        assert error < min(0.78, run.metrics["test/rmse"] - 0.3)
    assert "80 new items; 320 known ones stay as they were" in capsys.readouterr().err

    model, known = starcast.load("run"), pd.read_csv("ratings.csv")
    wider = model.with_items(items).with_users(
        pd.DataFrame({"user": ["r", "b"], "Club": ["red", "Blue"]})
    )
    wider.save("wider")
    wider = starcast.load("wider")
    np.testing.assert_allclose(
        wider.predict(known).prediction, model.predict(known).prediction, atol=1e-5
    )
    lists = wider.recommend()
    assert (lists.item.astype(int) % 5 == 0).any() and lists.astype({"item": int}).merge(
        known.astype({"user": str})
    ).empty
    red, blue = (wider.predict(items.assign(user=user)).prediction for user in "rb")
    assert (red - blue).abs().mean() > 0.6
    mine = known[known.user == 1].drop(columns="user")
    orders = model.fold_in(mine).with_items(items), model.with_items(items).fold_in(mine)
    np.testing.assert_allclose(
        *(own.predict(items.assign(user="new")).prediction for own in orders), atol=1e-4
    )
    terms = model.explain(1, 1)
    assert "feature studio" in set(terms.terms.term) and terms.terms.rating.iloc[
        -1
    ] == pytest.approx(terms.prediction)


def test_exports_and_own_scorers_get_the_features(items):
    train(
        *QUICK,
        *SHORT["sgd"],
        "data.features.noise=false",
        "data.features.price=category",
        "out=run",
    )
    starcast.export("run", "tables", "parquet", items_only=True)
    table = pd.read_parquet("tables/features.parquet").set_index("value")
    assert table.bias["splendid"] > 0 > table.bias["awful"] and set(table.side) == {"item"}
    assert not {"noise", "price"} & set(table.feature)
    run = train(*OWN, *WORDS, "model=content", "solver.epochs=1")
    data = starcast.load(run.folder, scorer="own_models.Content").model.scorer.data
    studio = data.item_features["studio"].to_dense()[:-1].argmax(1).numpy()
    names = items.studio[list(map(int, data.item_ids))]
    assert (
        pd.Series(studio[names.duplicated(False)])
        .groupby(names[names.duplicated(False)].values)
        .nunique()
        .max()
        == 1
    )
    assert data.user_features["club"].shape == (101, 2)
    page = starcast.explore(*WORDS).files[0].read_text()
    assert "item studio" in page and "user club" in page


def test_a_sentence_model_understands_words_that_it_has_not_seen(items):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    items[["item", "blurb"]].to_csv("items.csv", index=False)
    model = starcast.load(train(*QUICK, *SHORT["sgd"], f"data.text_model={name}").folder)
    new = pd.DataFrame(
        {"item": ["up", "down"], "blurb": ["wonderful, touching", "boring, dreadful"]}
    )
    with pytest.raises(StarcastError, match=f"--text-model {name}"):
        model.with_items(new)
    up, down = model.with_items(new, name).predict(new.assign(user=1)).prediction
    assert up > down + 0.1


@pytest.mark.parametrize(
    "words",
    ["solver.sweeps=30", "solver=sgd", "solver=sgd head=gaussian", "model=neural solver.epochs=3"],
)
def test_contexts_are_learned_by_every_solver(trips, words):
    run = train(
        *(word for word in CONTEXT if "neural" not in words or "rank" not in word), *words.split()
    )
    assert run.metrics["test/rmse"] < 0.74 < 0.95 < trips.rating.std()
    assert run.metrics["test/count"] == round(len(trips) / 10)


def test_a_model_with_contexts_is_used_and_exported(trips, monkeypatch):
    words = [*CONTEXT, *SHORT["gibbs"]]
    interrupted(monkeypatch, 7, *words, "out=run")
    run = train(*words, "out=run", "resume=true")
    model = starcast.load("run")
    torch.testing.assert_close(
        model.model.state_dict(),
        starcast.load(train(*words).folder).model.state_dict(),
        rtol=0,
        atol=0,
    )
    assert (
        model.evaluate(trips)["test/count"] == run.metrics["test/count"] + run.metrics["val/count"]
    )
    main(
        [
            "recommend",
            "run",
            "--all",
            "--by",
            "rating",
            "--context",
            "time=weekend",
            "heat=0.9",
            "-o",
            "lists.csv",
        ]
    )
    lists = pd.read_csv("lists.csv").assign(Time="Weekend", heat=0.9)
    np.testing.assert_allclose(model.predict(lists).prediction, lists.prediction, atol=1e-5)
    assert lists.prediction.mean() > model.recommend(by="rating").prediction.mean() + 0.3
    explained = model.explain(*trips.iloc[0, :2], {"Time": "Weekend"})
    assert "context Time" in set(explained.terms.term) and explained.terms.rating.iloc[
        -1
    ] == pytest.approx(explained.prediction)
    assert len(model.fold_in(trips[:9].drop(columns="user")).recommend(context={"heat": 0})) == 10
    with pytest.raises(StarcastError, match="no value 'Monday', only 'Weekday', 'Weekend'"):
        model.recommend(context={"Time": "Monday"})

    for form in ("model", "onnx", "parquet"):
        starcast.export("run", form, form)
    assert len(model.model.context.pairs) and not len(starcast.load("model").model.context.pairs)
    index = pd.read_parquet("onnx/contexts.parquet").set_index("value")["index"]["Weekend"]
    inputs = {"user": [0], "item": [0], "context": [[index, 0]]}
    [[found], _] = onnxruntime.InferenceSession("onnx/model.onnx").run(None, inputs)
    pair = pd.DataFrame({"user": [0], "item": [0], "Time": ["Weekend"]})
    assert found == pytest.approx(starcast.load("model").predict(pair).prediction[0], abs=1e-5)
    user, item = (pd.read_parquet(f"parquet/{side}s.parquet").iloc[0] for side in ("user", "item"))
    score = user.bias + item.bias + user.filter(like="factor") @ item.filter(like="factor")
    score += (
        pd.read_parquet("parquet/contexts.parquet").bias[index]
        + user[f"context_{index}"]
        + item[f"context_{index}"]
    )
    terms = starcast.load("model").explain(0, 0, {"Time": "Weekend"}).terms
    assert score == pytest.approx(terms.score.sum(), abs=1e-5)


def test_contexts_weights_and_features_on_two_processes_and_on_a_card(trips, card):
    trips.assign(trust=1 + trips.user % 3).to_csv("trips.csv", index=False)
    words = [*CONTEXT, *SHORT["gibbs"], "data.columns.weight=trust", "data.items=items.csv"]
    runs = [
        train(*words, more) for more in ("seed=0", "trainer.devices=2", "trainer.accelerator=gpu")
    ]
    here, spread, there = (run.metrics["test/rmse"] for run in runs)
    assert spread == pytest.approx(here, abs=1e-3) and there == pytest.approx(here, abs=0.04)
    assert train(*CONTEXT, *SHORT["sgd"], "trainer.accelerator=gpu").metrics["test/rmse"] < 0.8
    model = starcast.load(runs[2].folder, "gpu").with_items(
        pd.DataFrame({"item": ["new"], "price": [1]})
    )
    assert len(model.recommend(1, context={"Time": "Weekend"})) == 10


@pytest.mark.parametrize("solver", ["gibbs", "autograd"])
def test_weights_let_the_trusted_ratings_decide(solver):
    ratings = pd.read_csv("ratings.csv")
    test, rest = ratings[::5], ratings.drop(ratings.index[::5])
    lying = np.arange(len(rest)) % 2 == 0
    rest.assign(rating=rest.rating.mask(lying, 6 - rest.rating), w=np.where(lying, 0.01, 7)).to_csv(
        "ratings.csv", index=False
    )
    test.to_csv("test.csv", index=False)
    words = [*QUICK, *SHORT[solver], "data.val_fraction=0", "head=gaussian"]
    weighted, plain = train(*words, "data.columns.weight=w"), train(*words)
    assert weighted.metrics["test/rmse"] < plain.metrics["test/rmse"] - 0.1


def test_a_run_resumes_only_with_its_features(monkeypatch):
    words = [*QUICK, *SHORT["gibbs"]]
    interrupted(monkeypatch, 7, *words, "out=run")
    with pytest.raises(StarcastError, match="had other features"):
        train(*words, "out=run", "resume=true", "data.features.cast=false")
    assert_identical(train(*words, "out=run", "resume=true"), train(*words))
    assert json.loads(Path("run/metrics.json").read_text())["test/unknown_items"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("data.features.prize=number", "no table of items or users has it"),
        ("data.features.price=money", "must be false or one of"),
        ("data.features.studio=number", "holds no numbers"),
        ("data.features.cast=vector", "is not a vector"),
        ("data.features.blurb=false data.text_model=x", "no column is text"),
        ("data.context=[device]", "data.context: ratings.csv has no column 'device'"),
        ("data.path=trips.csv data.columns.time=false data.columns.weight=Time", "is not a weight"),
        (
            "data.path=trips.csv data.columns.time=false data.columns.weight=heat solver=sgd",
            "cannot weigh",
        ),
        ("data.path=trips.csv data.context=[Time] model=neighbours", "one rating a pair"),
    ],
)
def test_mistakes(trips, words, message):
    with pytest.raises(StarcastError, match=message):
        train(*WORDS, *words.split())


def test_unused_columns_are_listed_with_a_hint(trips):
    summary = dataset(*CONTEXT[:2], "data.context=[Time]").summary()
    assert "left unused column 'heat' (data.context=[...] takes" in summary
