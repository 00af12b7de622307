"""recommend.onnx and the ranking factors, against `recommend`."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import FILES, planted, train

import starcast
from starcast.cli.main import main


def served(folder):
    session = onnxruntime.InferenceSession(f"{folder}/recommend.onnx")
    users, items = (
        pd.read_parquet(f"{folder}/{side}.parquet").set_index("id")["index"]
        for side in ("users", "items")
    )

    def index(ids):
        return ids.map(items).fillna(len(items) - 1).to_numpy(np.int64)

    def recommend(user, history, exclude, n):
        given = {
            "user": np.array(users.get(user, len(users) - 1)),
            "item": index(history.item),
            "rating": history.rating.to_numpy(np.float32),
            "time": history.time.to_numpy(float),
            "exclude": index(exclude),
            "n": np.array(n),
        }
        found, *values = session.run(
            None, {own.name: given[own.name] for own in session.get_inputs()}
        )
        return items.index[found].tolist(), np.column_stack(values)

    return recommend


def assert_same(found, expected):
    assert found[0] == expected.item.tolist()
    np.testing.assert_allclose(found[1], expected[["prediction", "p_high"]], atol=2e-3)


@pytest.mark.parametrize(
    "words",
    ["model=sequence model.length=8 model.width=8 model.layers=1 solver.sweeps=10", "model=neural"],
)
def test_the_graph_gives_the_lists_of_recommend(words, monkeypatch):
    monkeypatch.setattr("starcast.solvers.sequence.weighing.BLENDS", [(0.3, 1.0)])
    monkeypatch.setattr("starcast.solvers.sequence.weighing.EVIDENCE", 0)
    frame = planted(users=80, items=50, timed=True).drop(columns="score")
    frame.assign(time=frame.time // 1000).to_csv("ratings.csv", index=False)  # with ties
    train(*FILES, *words.split(), "solver.epochs=2", "refit=null", "logger=none", "out=run")
    starcast.export("run", "onnx", "onnx")
    starcast.export("run", "plain")
    model, recommend, parts = starcast.load("run", "cpu"), served("onnx"), starcast.split("run")
    fitted, held = parts["train"], pd.concat([parts["val"], parts["test"]])
    for user in ("3", "4", "5"):
        history, exclude = fitted[fitted.user == user], held[held.user == user].item
        assert_same(recommend(user, history, exclude, 7), model.recommend(user, 7))
        for own in (history, history[:1]) if "sequence" in words else ():
            expected = (
                starcast.load("plain", "cpu").fold_in(own.drop(columns="user")).recommend(n=99)
            )
            stray = pd.concat([own, own[:1].assign(item="unknown")])
            assert_same(recommend("new", stray, exclude[:0], 99), expected)
    assert_same(recommend("new", fitted[:0], fitted.item[:0], 5), model.recommend("new", 5))


def test_the_graph_of_clicks():
    planted(users=40, items=300, density=0.1, timed=True)
    train(
        *FILES,
        "data.columns.rating=false",
        "data.val_fraction=0",
        "data.test_fraction=0",
        "out=run",
    )
    starcast.export("run", "onnx", "onnx")
    history = starcast.split("run")["train"].query("user == '3'").assign(rating=1)
    found = served("onnx")("3", history, history.item[:0], 5)[0]
    assert found == starcast.load("run", "cpu").recommend(3, 5).item.tolist()


def test_the_parquet_formula_gives_the_exposure(study):
    starcast.export(study / "run", "plain", "parquet")
    starcast.export(study / "run", "whole", "parquet", with_history=True)
    assert not pd.read_parquet("plain/users.parquet").filter(like="watch").size
    items, fitted = (
        pd.read_parquet("plain/items.parquet").set_index("id"),
        starcast.split(study / "run")["train"],
    )
    rated = fitted[fitted.user == "7"].item
    query = np.append(items.filter(like="evidence_").loc[rated].sum(), 3 / (10 + len(rated)))
    stored = pd.read_parquet("whole/users.parquet").set_index("id").filter(like="watch_").loc["7"]
    np.testing.assert_allclose(query, stored, atol=1e-5)
    lists = starcast.load(study / "run", "cpu").recommend("7", 30)
    values = items.filter(like="watch_").loc[lists.item].to_numpy() @ query * lists.p_high
    assert (np.diff(values) <= 1e-6).all()


def test_the_users_for_an_item_and_similar_users(study):
    model, rated = (
        starcast.load(study / "run", "cpu"),
        pd.concat(starcast.split(study / "run").values()),
    )
    main(["recommend", str(study / "run"), "--item", "Film 5", "--by", "rating", "-o", "users.csv"])
    others = sorted(set(range(300)) - set(pd.to_numeric(rated[rated.item == "5"].user, "coerce")))
    every = model.predict(pd.DataFrame({"user": others, "item": 5})).nlargest(10, "prediction")
    assert pd.read_csv("users.csv").user.tolist() == every.user.tolist()
    assert model.audience(5).user.tolist() != every.user.astype(str).tolist()

    twin = starcast.split(study / "run")["train"].query("user == '7'").assign(user="twin")
    assert model.update(twin).similar(user="twin", n=1).user.tolist() == ["7"]
