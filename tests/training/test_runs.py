import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from helpers import FILES, SHORT, assert_identical, dataset, interrupted, parameters, planted, train

import starcast
from starcast import StarcastError
from starcast.solvers.sgd import Sgd
from starcast.training.config import compose
from starcast.training.fit import warm_up
from starcast.training.settings import check

each_solver = pytest.mark.parametrize("solver", SHORT)
OVERFIT = [*FILES, "solver=sgd", "solver.l2_user=0", "solver.l2_item=0", "solver.l2_row=0"]


@each_solver
def test_a_run_folder_and_its_metrics_describe_the_saved_model(solver):
    frame = planted(timed=True)
    test = frame.sample(500, random_state=0).astype({"user": str})
    test.iloc[:7, 0] = [f"stranger{n}" for n in range(7)]
    test.to_csv("test.csv", index=False)
    run = train(*FILES, *SHORT[solver], "data.test_path=test.csv", "out=my run (é)")
    folder, metrics = Path("my run (é)"), run.metrics
    assert json.loads((folder / "metrics.json").read_text()) == metrics
    assert {p.name for p in folder.glob("checkpoints/*.ckpt")} == {"best.ckpt", "last.ckpt"}
    assert f"name: {solver}" in (folder / "config.yaml").read_text()

    result = starcast.load(folder / "model").predict("test.csv", probabilities=True)
    error = result.prediction.to_numpy() - test.rating
    chance = result.filter(like="p_").to_numpy()[np.arange(500), test.rating - 1]
    expected = [(error**2).mean() ** 0.5, error.abs().mean(), -np.log(chance).mean(), 500, 7]
    names = ("rmse", "mae", "nll", "count", "unknown_users")
    assert [metrics[f"test/{name}"] for name in names] == pytest.approx(expected, abs=1e-5)


def test_warming_up_leaves_the_ratings_alone_while_another_thread_sums_them(monkeypatch):
    planted(timed=True)
    data, schedule, sums = dataset(*FILES), Sgd._schedule, set()

    def watched(*arguments):
        sums.add(replace(data).fingerprint)
        return schedule(*arguments)

    monkeypatch.setattr(Sgd, "_schedule", watched)
    monkeypatch.setattr("starcast.training.fit._warm", set())
    warm_up(check(compose(SHORT["sgd"])), data, torch.device("cpu"))
    assert sums == {data.fingerprint}


@pytest.mark.parametrize(
    ("solver", "steps"), [("sgd", 3), ("autograd", 20), ("gibbs", 12), ("gibbs", 26)]
)
def test_a_resumed_run_equals_an_unbroken_one(solver, steps, monkeypatch):
    planted(timed=True)
    overrides = [*FILES, *SHORT[solver], "model.rank=5", "refit=train+val"]
    interrupted(monkeypatch, steps, *overrides, "out=broken")
    assert Path("broken/checkpoints/last.ckpt").exists() and not Path("broken/model").exists()
    resumed, unbroken = train(*overrides, "out=broken", "resume=true"), train(*overrides)
    assert_identical(resumed, unbroken)
    assert resumed.metrics["val/rmse"] == unbroken.metrics["val/rmse"]
    assert_identical(train(*overrides, "out=broken", "resume=true"), unbroken)


def test_a_finished_chain_can_be_lengthened():
    train(*SHORT["gibbs"], "solver.sweeps=10", "out=run")
    assert_identical(train(*SHORT["gibbs"], "out=run", "resume=true"), train(*SHORT["gibbs"]))


@pytest.mark.parametrize("solver", ["sgd", "gibbs"])
def test_the_thread_count_does_not_change_the_model_but_the_seed_does(solver):
    planted(users=2500, items=400, timed=True)  # enough for several shards and pages
    overrides = [
        *FILES,
        *SHORT[solver],
        "model.rank=20",
        *["solver.sweeps=10"] * (solver == "gibbs"),
    ]
    one, three = (train(*overrides, f"trainer.threads={n}") for n in (1, 3))
    assert_identical(one, three)
    other = train(*overrides, "seed=1")
    assert not parameters(other)["scorer.user_factors"].equal(
        parameters(one)["scorer.user_factors"]
    )


def test_early_stopping_keeps_the_best_epoch():
    planted()
    run = train(*OVERFIT, "solver.epochs=60", "solver.patience=2", "out=run")
    best, last = (torch.load(f"run/checkpoints/{name}.ckpt") for name in ("best", "last"))
    assert best["epoch"] + 1 == run.metrics["epochs"] == last["epoch"] - 1 < 30
    assert best["state_dict"]["model.scorer.user_bias"].equal(parameters(run)["scorer.user_bias"])
    train(*OVERFIT, "solver.epochs=60", "solver.patience=2", "out=run", "resume=true")
    assert torch.load("run/checkpoints/last.ckpt")["epoch"] == last["epoch"]


def test_refit_uses_more_rows_and_all_has_no_test_score():
    frame = planted()
    Path("test.csv").write_text("stranger,1,5\n")
    for refit, extra in (("train+val", 0), ("all", 1)):
        run = train(*FILES, *SHORT["sgd"], "data.test_path=test.csv", f"refit={refit}")
        users = pd.read_parquet(run.folder / "model/users.parquet")
        assert users.ratings.sum() == len(frame) + extra
        assert ("stranger" in set(users.id)) == ("test/rmse" not in run.metrics) == (refit == "all")


@each_solver
def test_test_rows_do_not_steer_the_model(solver):
    test = planted(timed=True).sample(900, random_state=0)
    runs = []
    for ratings in (test.rating, 6 - test.rating):
        test.assign(rating=ratings).to_csv("test.csv", index=False)
        runs.append(train(*FILES, *SHORT[solver], "data.test_path=test.csv", "refit=train+val"))
    assert_identical(*runs)
    assert runs[0].metrics["test/rmse"] < runs[1].metrics["test/rmse"]


def test_a_run_never_overwrites_another():
    planted(users=50)
    overrides = [*FILES, *SHORT["sgd"], "out=run"]
    train(*overrides)
    Path("config.yaml").write_text("someone: else")
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    refusals = {
        "not empty.*resume=true": [],
        "model.rank=32, not 8": ["resume=true", "model.rank=8"],
        "other data": ["resume=true", "data.seed=1"],
        "solver.epochs=6, not 5": ["resume=true", "solver.epochs=5"],
        "refit=None, not all|other data": ["resume=true", "refit=all"],
        "not empty: choose another out=$": ["resume=true", "out=."],
    }
    for message, more in refusals.items():
        with pytest.raises(StarcastError, match=message):
            train(*overrides, *more)
    with FileLock("run/.lock"), pytest.raises(StarcastError, match="another run"):
        train(*overrides, "resume=true")
    assert all(path.read_bytes() == data for path, data in before.items() if path.name != ".lock")
    assert train(*FILES, *SHORT["sgd"]).folder != train(*FILES, *SHORT["sgd"]).folder


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.rnak=3", "no setting model.rnak; did you mean model.rank"),
        ("rank=3", "did you mean model.rank"),
        ("+model.depth=3", "model.depth"),
        ("model.rank=many", "model.rank: Value 'many'"),
        ("model.rank=-1", "model.rank must be 0 to"),
        (
            "solver=adam",
            "no solver=adam; choose from autograd, custom, gibbs, newton, none, sequence, sgd",
        ),
        ("solver.l2_user=0.1", "setting of solver=autograd and solver=sgd"),
        ("solver=sgd solver.lr=0", "solver.lr must be at least"),
        ("solver=sgd solver.epochs=2.5", "solver.epochs: Value '2.5'"),
        ("head.link=logit", "use solver=sgd or autograd"),
        ("head=gaussian head.link=probit", "setting of head=auto and head=ordinal"),
        ("head=ordinal data.scale=[1,5]", "needs a discrete scale"),
        ("model=neighbours trainer.devices=2", "solver=newton runs on one device"),
        ("solver.kernels=triton", "cannot run on cpu"),
        ("solver=autograd solver.optimizer=Eve", "solver.optimizer must be one of"),
        ("trainer.num_nodes=2", "needs torchrun"),
        ("data=file", "needs data.path"),
        ("data=file data.path=absent.csv", "cannot read absent.csv"),
        ("data.split=u1", "data.split must be"),
        ("refit=yes", "refit must be"),
        ("resume=true", "needs out="),
    ],
)
def test_bad_settings_name_the_key_and_leave_no_folder(overrides, message):
    with pytest.raises(StarcastError, match=message):
        train(*overrides.split())
    assert not Path("runs").exists()
