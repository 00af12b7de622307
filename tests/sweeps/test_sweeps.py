from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import yaml
from helpers import FILES, SHORT, assert_identical, dataset, events, hparams, planted, train

import starcast
from starcast import StarcastError
from starcast.data import splits
from starcast.sweeps import trial
from starcast.training import run as runs
from starcast.training.trainer_settings import TrainerSettings

GRID = ["-m", *FILES, *SHORT["sgd"], "model.rank=0,3", "solver.lr=0.05,1"]
SEARCH = ["sweep=tpe", *FILES, "solver.epochs=4", "model.rank=3"]


@pytest.fixture(autouse=True)
def ratings(scratch_folder):
    return planted(users=150, items=100)


def board(run):
    return pd.read_csv(run.folder / "leaderboard.csv").drop(columns="fit_seconds")


def counting(monkeypatch, module, name, interrupt_at=None):
    original, calls = getattr(module, name), []

    def counted(*args, **kwargs):
        calls.append(args)
        if len(calls) == interrupt_at:
            raise KeyboardInterrupt
        return original(*args, **kwargs)

    monkeypatch.setattr(module, name, counted)
    return calls


def test_a_grid_ends_with_a_leaderboard_and_a_usable_winner(monkeypatch, ratings):
    reads = counting(monkeypatch, runs, "load_dataset")
    run = train(*GRID)
    table = board(run)
    assert len(reads) == 1 and sorted(table.trial) == [0, 1, 2, 3]
    assert table["val/rmse"].is_monotonic_increasing and table["val/rmse"].is_unique
    assert (table["model.rank"][0], table["solver.lr"][0]) == (3, 1)
    assert (run.metrics["trial"], run.metrics["val/rmse"]) == (
        3,
        pytest.approx(table["val/rmse"][0]),
    )

    for row in table.to_dict("records"):
        folder = run.folder / str(row["trial"])
        assert "test" not in (folder / "metrics.json").read_text()
        log = events(folder)
        assert (
            hparams(log).items() >= {key: row[key] for key in ("model.rank", "solver.lr")}.items()
        )
        assert log.Scalars("final/val_rmse")[0].value == pytest.approx(row["val/rmse"])
        assert len(log.Scalars("val/rmse")) == 6

    fitted_on = sum(starcast.load(run.folder).trained.catalogue.users["ratings"].to_pylist())
    assert fitted_on + run.metrics["test/count"] == len(ratings)
    again = train(f"from={run.folder}/winner.yaml")
    assert_identical(run, again)
    assert again.metrics["test/rmse"] == run.metrics["test/rmse"]


def test_a_saved_config_takes_other_data_and_settings():
    first = train(*FILES, *SHORT["autograd"], "+solver.options.amsgrad=true", "head=gaussian")
    second = train(f"from={first.folder}/config.yaml", "data=demo", "solver.epochs=1")
    saved = yaml.safe_load((second.folder / "config.yaml").read_text())
    assert (saved["data"]["path"], saved["head"]["name"]) == (None, "gaussian")
    assert (
        saved["solver"].items() >= {"epochs": 1, "lr": 0.03, "options": {"amsgrad": True}}.items()
    )


@pytest.mark.parametrize("sweep", [GRID, [*SEARCH, "sweep.trials=4"]])
def test_test_ratings_change_neither_the_winner_nor_its_parameters(sweep, ratings):
    test, results = ratings.sample(500, random_state=0), []
    for values in (test.rating, 6 - test.rating):
        test.assign(rating=values).to_csv("test.csv", index=False)
        results.append(train(*sweep, "data.test_path=test.csv"))
    pd.testing.assert_frame_equal(*map(board, results))
    assert_identical(*results)
    assert results[0].metrics["test/rmse"] < results[1].metrics["test/rmse"]


def test_trials_that_diverge_or_cannot_run_are_recorded_and_the_rest_go_on():
    common = ["-m", *FILES, "solver=sgd", "head=gaussian", "solver.l2_user=0", "solver.l2_row=0"]
    table = board(train(*common, "solver.lr=5000,0.5,-1"))
    assert table[["trial", "status"]].to_numpy().tolist() == [
        [1, "finished"],
        [0, "diverged"],
        [2, "failed"],
    ]
    assert table.error[1:].str.contains("solver.lr").all()
    with pytest.raises(StarcastError, match="no trial finished: training diverged"):
        train(*common, "solver.lr=5000,6000")


def test_groups_can_be_swept_and_another_objective_chosen():
    run = train(
        "-m",
        *FILES,
        "solver=sgd,autograd",
        "head=gaussian,ordinal",
        "solver.epochs=2",
        "sweep.objective=val/fcp",
    )
    table = board(run)
    assert table["val/fcp"].is_monotonic_decreasing and len(table) == 4
    assert (
        hparams(events(run.folder / "3")).items()
        >= {"solver.name": "autograd", "head.name": "ordinal"}.items()
    )


@pytest.mark.parametrize("sweep", [GRID, [*SEARCH, "sweep.trials=14"]])
def test_a_killed_sweep_resumes_without_losing_or_repeating_a_trial(sweep, monkeypatch):
    unbroken = train(*sweep)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        counting(patch, trial, "_validate", interrupt_at=3)
        train(*sweep, "out=sweep")
    with pytest.raises(StarcastError, match="add resume=true"):
        train(*sweep, "out=sweep")
    for change, message in (
        ("solver.epochs=3", "it was .*solver.epochs=[46]"),
        ("data.seed=1", "it was"),
    ):
        with pytest.raises(StarcastError, match=message):
            train(*sweep, change, "out=sweep", "resume=true")
    calls = counting(monkeypatch, trial, "_validate")
    resumed = train(*sweep, "out=sweep", "resume=true")
    assert len(calls) == len(board(unbroken)) - 2
    pd.testing.assert_frame_equal(board(resumed), board(unbroken))
    assert_identical(resumed, unbroken)


def test_a_search_prunes_against_trials_of_the_same_length_and_can_be_extended():
    overrides = [*SEARCH, "solver.epochs=4,8", "solver.lr=tag(log,interval(0.01,2))", "out=sweep"]
    first = board(train(*overrides, "sweep.trials=3"))
    run = train(*overrides, "sweep.trials=24", "resume=true")
    table = board(run)
    assert len(table) == 24 and {"finished", "pruned"} == set(table.status)
    assert table["solver.lr"].between(0.01, 2).all() and table["solver.lr"].is_unique
    assert run.metrics["val/rmse"] == pytest.approx(table["val/rmse"][0]) != first["val/rmse"][0]
    steps = {"4": set(), "8": set()}
    for done in optuna.load_study(study_name="starcast", storage="sqlite:///sweep/study.db").trials:
        steps[done.params["solver.epochs"]] |= done.intermediate_values.keys()
    assert len(steps["4"]) == len(steps["8"]) == 3 and not steps["4"] & steps["8"]


def test_folds_give_the_mean_and_spread_of_separate_fits():
    settings = [*FILES, *SHORT["sgd"], "model.rank=3"]
    run, data = train(*settings, "folds=3"), dataset(*FILES)
    pooled = data.train + data.val
    masks = splits.folds(pooled, 3, 0)
    assert (np.sum(masks, 0) == 1).all()
    ids = {"user": data.user_ids.take(pooled.user), "item": data.item_ids.take(pooled.item)}
    frame, scores = pd.DataFrame(ids).assign(rating=pooled.rating), []
    for held in masks:
        frame[~held].to_csv("fold.csv", index=False)
        alone = train(
            *settings, "data.path=fold.csv", "data.val_fraction=0", "data.test_fraction=0"
        )
        scores.append(starcast.load(alone.folder, "cpu").evaluate(frame[held])["test/rmse"])
    found = run.metrics["val/rmse"], run.metrics["val/rmse_std"]
    assert found == pytest.approx((np.mean(scores), np.std(scores, ddof=1)), abs=1e-5)
    frame.to_csv("all.csv", index=False)
    whole = train(*settings, "data.path=all.csv", "data.val_fraction=0", "data.test_fraction=0")
    assert_identical(run, whole)


def test_the_classic_grid():
    run = train("sweep=classic", *FILES, "model.rank=10", "solver.lr=0.6")
    table = board(run)
    assert len(table) == 4 and (table["val/rmse_std"] > 0).all() and (table.epochs == 10).all()
    assert run.metrics["epochs"] == 20


@pytest.mark.parametrize("solver", ["gibbs", "autograd"])
def test_the_search_has_a_space_for_every_solver(solver):
    table = board(train("sweep=tpe", *FILES, *SHORT[solver], "sweep.trials=2"))
    assert (table.status == "finished").all() and "model.rank" in table


def test_presets_get_validation_rows_in_a_sweep():
    assert train("-m", *FILES, "experiment=fast", "model.rank=0,4").metrics["val/rmse"] < 1.3


@pytest.mark.parametrize(
    ("launcher", "sweep"),
    [
        (
            ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
            [*SEARCH, "sweep.trials=4", "sweep.jobs=2"],
        ),
        (["hydra/launcher=submitit_local"], [*GRID, "model.rank=3"]),
    ],
)
def test_launchers_run_trials_in_other_processes_with_the_same_results(
    launcher, sweep, monkeypatch
):
    alone = train(*sweep)
    calls = counting(monkeypatch, trial, "check_compatible")
    if "submitit" in launcher[0]:  # whose jobs do everything that needs the device
        monkeypatch.setattr(TrainerSettings, "device", None)
    spread = train(*sweep, *launcher)
    assert not calls and not list(spread.folder.glob(".*.pickle"))
    pd.testing.assert_frame_equal(board(spread), board(alone))
    assert_identical(spread, alone)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("-m data.seed=0,1", "trials share one split"),
        ("-m model.rnak=1,2", "did you mean model.rank"),
        ("-m solver=sgd solver.lr=interval(0.1,1)", "needs sweep=tpe"),
        ("-m seed=0,1 data.val_fraction=0", "needs validation rows"),
        ("-m seed=0,1 sweep.objective=test/rmse", "sweep.objective must be"),
        ("-m seed=0,1 sweep.trials=5", "needs sweep=tpe"),
        ("sweep=tpe solver.lr=tag(log,interval(0,1))", "solver.lr"),
        ("sweep=classic data.split=time", "train on the future"),
        ("folds=1", "folds must be at least 2"),
        ("from=items.csv", "not a run's config.yaml"),
    ],
)
def test_mistakes_are_refused_before_any_trial(overrides, message):
    with pytest.raises(StarcastError, match=message):
        train(*overrides.split())
    assert not Path("runs").exists()
