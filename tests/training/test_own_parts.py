"""A user's own scorer, head, solver, optimizer and scheduler, from the files in tests/own."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from helpers import (
    FILES,
    OWN,
    assert_identical,
    curve,
    ended,
    events,
    forked,
    hparams,
    interrupted,
    planted,
    train,
)

import starcast
from starcast import StarcastError
from starcast.cli.main import main

MLP = [*OWN, *FILES, "model=mlp", "solver.batch_size=1024"]


@pytest.fixture(autouse=True)
def ratings(scratch_folder):
    return planted(users=120, items=60, density=0.5).drop(columns="score")


def test_an_own_scorer_from_the_command_line_on_two_processes():
    shutil.copytree(OWN[1], "own")
    shutil.move("own/own_models.py", ".")
    words = ["--config-dir", "own", "model=mlp", *MLP[2:], "trainer.accelerator=cpu", "out=run"]
    code, output = ended(forked(["train", *words, "trainer.devices=2", "trainer.max_epochs=3"]))
    assert code == 0 and "starcast recommend run --scorer own_models.Mlp" in output, output
    assert json.loads(Path("run/metrics.json").read_text())["world_size"] == 2
    with pytest.raises(SystemExit, match=r"runs no code from it: add --scorer own_models\.Mlp"):
        main(["recommend", "run", "--user", "1"])
    _, lists = ended(forked(["recommend", "run", "--scorer", "own_models.Mlp", "--user", "1"]))
    assert len(lists.splitlines()) == 11


def test_its_arguments_are_swept_beside_a_built_in_model():
    run = train("-m", *MLP, "model.width=2,8", "solver.epochs=3")
    assert sorted(pd.read_csv(run.folder / "leaderboard.csv")["model.width"]) == [2, 8]
    assert_identical(train(f"from={run.folder}/winner.yaml"), run)
    table = pd.read_csv(
        train("-m", *OWN, *FILES, "model=mlp,factorization", "trainer.max_epochs=2").folder
        / "leaderboard.csv"
    )
    assert set(table.status) == {"finished"}
    table = pd.read_csv(
        train("sweep=tpe", "sweep.trials=2", *MLP, "solver.epochs=2").folder / "leaderboard.csv"
    )
    assert table["solver.lr"].nunique() == 2


@pytest.mark.parametrize(
    "more",
    [
        "seed=0",
        "scheduler=cosine optimizer=adamw",
        "scheduler=plateau scheduler.patience=0",
        "scheduler=halving",
    ],
)
def test_it_resumes_exactly_with_dropout_and_any_scheduler(more, monkeypatch):
    words = [*MLP, "solver.epochs=8", "solver.lr=0.2", *more.split(), "refit=train+val"]
    interrupted(monkeypatch, 13, *words, "out=run")
    resumed, unbroken = train(*words, "out=run", "resume=true"), train(*words)
    assert_identical(resumed, unbroken)
    assert curve(resumed, "train/lr") == curve(unbroken, "train/lr")
    assert min(curve(unbroken, "train/lr").values()) < 0.1


def test_an_optimizer_and_a_scheduler_plug_in():
    run = train(*MLP, "optimizer=nesterov", "scheduler=halving", "solver.epochs=3")
    assert list(curve(run, "train/lr").values()) == [0.5, 0.25, 0.125]
    assert torch.load(run.folder / "checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"][
        0
    ]["nesterov"]
    assert_identical(train(f"from={run.folder}/config.yaml"), run)


def test_a_solver_plugs_in(ratings):
    run = train(*OWN, *FILES, "solver=means", "head=gaussian", "solver.shrinkage=1e-6", "refit=all")
    predicted = starcast.load(run.folder).predict(ratings).prediction
    assert (predicted - ratings.groupby("item").rating.transform("mean")).abs().max() < 1e-4


def test_sgd_minimizes_an_own_heads_loss():
    fits = [train(*OWN, *FILES, "solver=sgd", f"head={head}") for head in ("huber", "gaussian")]
    assert curve(fits[0], "train/loss")[20] < 0.8 * curve(fits[1], "train/loss")[20]
    assert fits[0].metrics["val/rmse"] != fits[1].metrics["val/rmse"]


def test_the_description_is_in_index_order():
    run = train(*OWN, *FILES, "model=content", "solver.epochs=1")
    data = starcast.load(run.folder, scorer="own_models.Content").model.scorer.data
    items, users = pd.read_csv("items.csv").fillna(""), pd.read_csv("users.csv")
    assert data.item_ids[:3] == ["0", "1", "10"] and (data.users, data.items) == (121, 61)
    for index, row in enumerate(items.iloc[list(map(int, data.item_ids))].itertuples()):
        assert (data.titles[index], f"({data.years[data.item_year[index]]})") == (
            row.title,
            row.title[-6:],
        )
        assert (
            "|".join(
                name for name, on in zip(data.genres, data.item_genres[index], strict=True) if on
            )
            == row.genres
        )
    assert data.user_attributes[:-1, 0].tolist() == [
        users.kind[int(n)] == "a" for n in data.user_ids
    ]


def test_a_target_among_the_arguments_is_never_built_from_a_saved_model():
    run = train(*MLP, "solver.epochs=1", "+model.activation._target_=torch.nn.Tanh")
    with pytest.raises(StarcastError, match="activation was built from a _target_"):
        starcast.load(run.folder, scorer="own_models.Mlp")
    given = partial(sys.modules["own_models"].Mlp, activation=torch.nn.Tanh())
    assert len(starcast.load(run.folder, scorer=given).recommend(1)) == 10


def test_a_saved_model_cannot_name_a_module_to_import():
    run = train(*FILES, "solver=sgd", "solver.epochs=1")
    checkpoint = torch.load(run.folder / "checkpoints/last.ckpt")
    checkpoint["description"]["scorer"] = "this.s"
    torch.save(checkpoint, "other.ckpt")
    with pytest.raises(StarcastError, match=r"other\.ckpt is damaged"):
        starcast.export("other.ckpt", "out")
    assert "this" not in sys.modules


def test_fit_stops_an_own_scorer_early_and_then_uses_every_row(ratings):
    sys.path.append(OWN[1])
    scorer, test = partial(starcast.parts.locate("own_models.Dot"), width=64), ratings[::5]
    rows, long = ratings.drop(test.index), {"solver.batch_size": 1024, "head": "gaussian"}
    stopped = starcast.fit(rows, scorer=scorer, settings=long)
    unchecked = starcast.fit(rows, scorer=scorer, settings=long | {"data.val_fraction": 0})
    assert stopped.evaluate(rows)["fitted/count"] == len(rows)
    assert stopped.evaluate(test)["test/rmse"] < unchecked.evaluate(test)["test/rmse"] - 0.02


def test_an_experiment_has_tags_and_keys_of_its_own():
    run = train(*OWN, *FILES, "experiment=tagged")
    saved = yaml.safe_load((run.folder / "config.yaml").read_text())
    assert (saved["tags"], saved["model"]["width"], saved["solver"]["epochs"]) == (
        ["mine", "small"],
        4,
        2,
    )
    assert hparams(events(run.folder))["tags"] == "mine, small"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model=mlp +model.depth=2", "model.depth is not an argument of Mlp"),
        ("model=mlp model.width=wide", "model.width: Value 'wide'"),
        ("model=mlp model._target_=own_model.Mlp", "cannot import own_model.Mlp"),
        (
            "model=mlp model._target_=own_models.Column",
            r"one score for each pair, of shape \[\d+\], not",
        ),
        ("model=mlp solver=gibbs", "use solver=autograd"),
        ("head=huber", "built-in heads only"),
        ("optimizer=adamw", "needs solver=autograd"),
        ("+sede=3", "sede"),
    ],
)
def test_mistakes_name_their_cause(words, message):
    with pytest.raises(StarcastError, match=message):
        train(*OWN, *words.split())
