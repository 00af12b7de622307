"""`starcast update`, `model.update`, and what a run keeps for them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FILES, OWN, SHORT, TESTS, curve, planted, train

import starcast
from starcast import StarcastError
from starcast.cli.main import main
from starcast.solvers.gibbs.solver import Gibbs

CHAIN = {"solver.sweeps": 60, "solver.burn_in": 10, "solver.sweeps_per_epoch": 5}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def rmse(model, rows):
    return np.sqrt(((model.predict(rows).prediction - rows.rating) ** 2).mean())


@pytest.mark.parametrize(
    "settings",
    [
        CHAIN,
        CHAIN | {"head": "gaussian"},
        {"solver": "sgd"},
    ],
)
def test_an_update_is_close_to_a_fresh_fit(settings):
    frame = planted(timed=True).drop(columns="score")
    test, frame = frame[::8], frame.drop(frame.index[::8])
    new = (frame.user % 15 == 0) | (frame.item % 15 == 0)
    old, fresh = (
        starcast.fit(own, rank=2, device="cpu", settings=settings) for own in (frame[~new], frame)
    )
    before = rmse(old, test)
    updated = old.update(frame[new])
    assert rmse(updated, test) < rmse(fresh, test) + 0.02 < before == rmse(old, test)
    assert updated.trained.catalogue.users.equals(fresh.trained.catalogue.users)
    assert updated.forecasts["forecast/rmse"].tolist() == [pytest.approx(rmse(old, frame[new]))]


def test_days_in_a_row_keep_the_run_and_log_the_forecasts(study, capsys):
    before, split = contents(study / "run"), starcast.split(study / "run")
    known = split["train"][:3]
    today = pd.concat(
        [
            known.assign(rating=[1, 1, known.rating.iloc[2]]),
            known.assign(user="new", item=["a", "b", "0"]),
        ]
    )
    today.to_csv("today.csv", index=False)
    pd.DataFrame({"item": ["a", "z"], "title": ["A (2031)", "Z (2031)"], "genres": "Noir"}).to_csv(
        "films.csv", index=False
    )
    main(["update", str(study / "run"), "-o", "one", "--items", "films.csv", "today.csv"])
    assert "3 are new" in capsys.readouterr().err
    two = starcast.update("one", split["val"][:50], out="two", progress=False)
    assert contents(study / "run") == before

    after, model = starcast.split("two"), starcast.load("two")
    assert (len(after["train"]), len(after["val"])) == (
        len(split["train"]) + 53,
        len(split["val"]) - 50,
    )
    pd.testing.assert_frame_equal(after["test"], split["test"])
    assert known.merge(after["train"], on=["user", "item"]).rating_y.tolist()[:2] == [1, 1]
    assert set(model.recommend("new", genres="Noir").title) == {"Z (2031)"}
    expected = rmse(starcast.load("one"), split["val"][:50])
    assert curve(two, "forecast/rmse")[2] == pytest.approx(expected, abs=1e-5)
    assert [*curve(two, "forecast/count").values()][1:] == [50]
    assert len(starcast.compare(study / "run", "two").table)


def test_forgetting_and_learning_the_rest(study, capsys):
    Path("gone.txt").write_text("17\nstranger\n")
    main(["update", str(study / "run"), "--forget", "gone.txt", "-o", "less"])
    assert "learned from 8" in capsys.readouterr().out
    before, after = starcast.split(study / "run"), starcast.split("less")
    for name, rows in before.items():
        kept = rows[~rows.user.isin(["17", "stranger"])].reset_index(drop=True)
        pd.testing.assert_frame_equal(after[name], kept)
    assert not [path for path, content in contents("less").items() if b'stranger"]' in content]
    assert (
        starcast.load("less")
        .predict(pd.DataFrame({"user": [17], "item": [1]}))
        .attrs["unknown_users"]
    )

    main(["update", str(study / "run"), "--all", "-o", "whole"])
    assert "learned from" not in capsys.readouterr().out
    assert len(starcast.split("whole")["train"]) == sum(map(len, before.values()))
    assert starcast.load("whole").recommend("stranger").attrs["unknown_users"] == 0


def test_a_file_of_nothing_but_new_ids_is_learned_with_a_warning(study, caplog):
    Path("new.csv").write_text("user,item,rating\nann,debut,5\nbob,debut,4\n")
    model = starcast.load(study / "run").update("new.csv")
    assert "Every user and every item in new.csv is new" in caplog.text
    pair = pd.DataFrame({"user": ["ann"], "item": ["debut"]})
    assert model.predict(pair).attrs == {"unknown_users": 0, "unknown_items": 0}


def test_an_interrupted_update_leaves_nothing(study, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Gibbs, "end_epoch", stop)
    with pytest.raises(KeyboardInterrupt):
        starcast.update(study / "run", out="next", held_out=True, progress=False)
    assert not list(Path().iterdir())


def test_refusals(study):
    run, rows = study / "run", starcast.split(study / "run")["train"][:5]
    starcast.export(run, "shipped", with_history=True)
    for source, ratings, more, message in [
        (run, rows, {}, "nothing to learn"),
        (run, rows.assign(rating=9), {}, "off the rating scale"),
        (run, None, {"forget": "nobody"}, "none of the users to forget"),
        (run, rows, {"out": run}, "not empty"),
        (run, rows, {"original": "ratings.csv"}, "leave --original out"),
        ("shipped", rows, {}, "has not kept its ratings"),
    ]:
        with pytest.raises(StarcastError, match=message):
            starcast.update(source, ratings, **{"out": "next"} | more)
    shutil.copytree(run, "copy")
    content = bytearray(Path("copy/ratings.npz").read_bytes())
    content[len(content) // 2] ^= 1
    Path("copy/ratings.npz").write_bytes(content)
    with pytest.raises(StarcastError, match=r"ratings\.npz is damaged"):
        starcast.split("copy")


def test_a_run_of_format_1_is_updated_from_its_original_file():
    stored = TESTS / "inference/format1"
    shutil.copy(stored / "ratings.csv", ".")
    shutil.copytree(stored / "runs/gibbs", "run")
    train("from=run/config.yaml", "out=run", "resume=true")
    shutil.copy(stored / "runs/gibbs/config.yaml", "run")
    Path("run/ratings.npz").unlink()
    new = pd.read_csv("ratings.csv")[:5].assign(user="new")
    with pytest.raises(StarcastError, match="add --original"):
        starcast.update("run", new, out="next")
    pd.read_csv("ratings.csv")[9:].to_csv("other.csv", index=False)
    with pytest.raises(StarcastError, match="does not hold the ratings"):
        starcast.update("run", new, out="next", original="other.csv")
    assert (
        starcast.update("run", new, out="next", original="ratings.csv").metrics["forecast/count"]
        == 5
    )


@pytest.mark.parametrize(
    ("words", "own"),
    [
        ("data.context=[mood] data.columns.weight=weight", {}),
        ("model=sequence solver.epochs=1 model.width=8 model.length=4", {}),
        ("model=mlp solver.epochs=1", {"scorer": "own_models.Mlp"}),
        ("data.columns.rating=false", {}),
    ],
)
def test_every_kind_of_run_is_updated(words, own):
    frame = planted(users=60, items=30, timed=True).drop(columns="score")
    (frame := frame.assign(mood=frame.item % 2, weight=1 + frame.user % 3)).to_csv(
        "ratings.csv", index=False
    )
    chain = SHORT["gibbs"][1:] * ("mlp" not in words and "false" not in words)
    train(*OWN, *FILES, *chain, *words.split(), "logger=none", "out=run")
    starcast.load("run", **own).update(frame[:4].assign(user="new", item=[1, 2, 3, "x"])).save(
        "saved"
    )
    again = starcast.load("saved", **own).update(forget=0)
    assert len(again.recommend("new")) == 10 and "x" not in again.recommend("new", 99).item.tolist()
    assert json.loads(Path("run/model/model.json").read_text())["scale"] == vars(
        again.model.head.scale
    )


def test_many_updates_do_not_wear_the_model_down():
    """The model's means are less spread than draws, so a chain that trusted them would shrink."""
    frame = planted(timed=True).drop(columns="score").sample(frac=1, random_state=0)
    test, days = frame[:2000], [frame[2000 + 10 * day :][:10] for day in range(8)]
    model = starcast.fit(frame[2080:], rank=2, device="cpu", settings=CHAIN)
    before = rmse(model, test), model.model.scorer.window_biases[0].variance
    for day in days:
        model = model.update(day)
    assert rmse(model, test) < before[0] + 0.01
    assert model.model.scorer.window_biases[0].variance > 0.7 * before[1]


def test_a_refit_on_the_latest_ratings_equals_a_fresh_fit():
    """They fall into time windows that the first model has, and knows less of."""
    planted(timed=True)
    words = [
        *FILES,
        "data.split=last",
        "data.last_n=8",
        "model.rank=2",
        "logger=none",
        "list_users=0",
    ]
    warm, fresh = (train(*words, own).metrics for own in ("refit=train+val", "data.val_fraction=0"))
    assert warm["test/rmse"] < fresh["test/rmse"] + 0.005
