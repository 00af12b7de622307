"""Lightning as its users know it: its arguments, callbacks, loggers, and their own Trainer."""

import logging
from pathlib import Path

import lightning.pytorch as pl
import pandas as pd
import pytest
import torch
from helpers import (
    FILES,
    SHORT,
    assert_identical,
    curve,
    events,
    interrupted,
    parameters,
    planted,
    train,
)
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import starcast
from starcast import StarcastError

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
AUTOGRAD = [*FILES, *SHORT["autograd"]]
OVERFIT = [*FILES, "solver=sgd", "solver.l2_user=0", "solver.l2_row=0", "solver.epochs=60"]


@pytest.fixture(autouse=True)
def ratings(scratch_folder):
    return planted(users=120, items=80, density=0.4).drop(columns="score")


@pytest.mark.parametrize(
    ("solver", "length"),
    [("gibbs", "solver.sweeps=30"), ("sgd", "solver.epochs=3"), ("autograd", "solver.epochs=3")],
)
def test_max_epochs_sets_the_solvers_length(solver, length):
    run = train(*FILES, f"solver={solver}", "trainer.max_epochs=3", "trainer.devices=auto")
    assert_identical(run, train(*FILES, f"solver={solver}", length))
    assert_identical(run, train(f"from={run.folder}/config.yaml"))


def test_max_time_ends_an_epoch_and_the_run_resumes_exactly():
    words = [*FILES, *SHORT["gibbs"]]
    assert train(*words, "trainer.max_time={milliseconds:1}", "out=run").metrics["epochs"] == 1
    assert_identical(train(*words, "out=run", "resume=true"), train(*words))


@pytest.mark.parametrize(
    "word",
    [
        "precision=bf16-mixed",
        "precision=64",
        "gradient_clip_val=1e-9",
        "accumulate_grad_batches=2",
        "max_steps=3",
    ],
)
def test_autograd_honours_what_a_fused_solver_refuses(word):
    plain, changed = train(*AUTOGRAD), train(*AUTOGRAD, f"trainer.{word}")
    assert not parameters(changed)["scorer.user_bias"].equal(parameters(plain)["scorer.user_bias"])
    assert "precision" not in word or changed.metrics["test/rmse"] == pytest.approx(
        plain.metrics["test/rmse"], abs=0.01
    )
    with pytest.raises(
        StarcastError, match=f"cannot honour trainer.{word.split('=')[0]}.*solver=autograd"
    ):
        train(f"trainer.{word}")


@pytest.mark.parametrize("words", [*SHORT.values(), ["experiment=fast"]])
def test_a_dev_run_takes_one_step_and_writes_no_checkpoint(words):
    run = train(*FILES, *words, "trainer.fast_dev_run=true", "trainer.precision=32")
    assert run.metrics["epochs"] == 1 and not list(run.folder.rglob("*.ckpt"))


def test_a_profile_is_shown(caplog):
    logging.getLogger("lightning.pytorch").addHandler(caplog.handler)
    train(*AUTOGRAD, "trainer.profiler=simple")
    logging.getLogger("lightning.pytorch").removeHandler(caplog.handler)
    assert "Profiler Report" in caplog.text and "training_step" in caplog.text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trainer.max_epoch=3", "no setting trainer.max_epoch"),
        ("trainer.max_epochs=3 solver.sweeps=10", "give only one"),
        ("trainer.devices=[0,1]", "lists GPUs"),
        ("trainer.logger=false", "use the logger= group"),
        ("callbacks=early_stopping data.val_fraction=0", "needs data.val_fraction"),
    ],
)
def test_mistakes(words, message):
    with pytest.raises(StarcastError, match=message):
        train(*words.split())
    assert not Path("runs").exists()


def test_stock_callbacks_and_loggers(monkeypatch):
    words = [
        *OVERFIT,
        "callbacks=[early_stopping,model_checkpoint]",
        "logger=[csv,tensorboard]",
        "refit=train+val",
    ]
    run = train(*words, "out=run")
    rmse = curve(run, "val/rmse")
    assert max(rmse) == min(rmse, key=rmse.get) + 3 == run.metrics["epochs"] + 3 < 60
    table = pd.read_csv("run/csv/version_0/metrics.csv")
    assert table["val/rmse"].dropna().tolist() == pytest.approx(list(rmse.values()))
    assert table["final/test_rmse"].dropna().tolist() == [pytest.approx(run.metrics["test/rmse"])]
    kept = sorted(Path("run/checkpoints/model_checkpoint").iterdir())
    starcast.export(kept[0], "shipped", with_history=True)
    assert (
        len(kept) == 3 and starcast.load("shipped").recommend(1).title.str.startswith("Film").all()
    )

    assert_identical(
        train(*words, "out=run", "resume=true"), train(f"from={run.folder}/config.yaml")
    )
    interrupted(monkeypatch, max(rmse) - 1, *words, "out=broken")
    assert_identical(train(*words, "out=broken", "resume=true"), run)


@pytest.mark.parametrize("solver", SHORT)
def test_every_solver_logs_its_loss_and_takes_stock_callbacks(solver):
    run = train(*FILES, *SHORT[solver], "callbacks=[lr_monitor,early_stopping]")
    loss, tags = list(curve(run, "train/loss").values()), events(run.folder).Tags()["scalars"]
    assert loss[-1] < loss[0] and ("train/lr" in tags) == (solver != "gibbs")
    assert ("lr-Adam" in tags) == (solver == "autograd")


def test_mlflow_on_a_local_folder(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    run = train(*FILES, *SHORT["sgd"], "logger=mlflow")
    client = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    [own] = client.search_runs([client.get_experiment_by_name("starcast").experiment_id])
    assert own.data.metrics["final/test_rmse"] == pytest.approx(run.metrics["test/rmse"])
    assert len(client.get_metric_history(own.info.run_id, "val/rmse")) == 6
    assert (own.data.params["model.rank"], own.info.status) == ("32", "FINISHED")


def test_ckpt_path_continues_in_a_new_folder():
    words = [*FILES, *SHORT["gibbs"]]
    train(*words, "solver.sweeps=10", "out=first")
    longer = train(*words, "ckpt_path=first/checkpoints/last.ckpt")
    assert_identical(longer, train(*words))
    assert min(curve(longer, "val/rmse")) == 3
    for more, message in (
        ("model.rank=3", "model.rank=32, not 3"),
        ("ckpt_path=first/checkpoints/best.ckpt", "parameters only"),
    ):
        with pytest.raises(StarcastError, match=message):
            train(*words, "ckpt_path=first/checkpoints/last.ckpt", more, "out=other")
    assert not Path("other").exists()


def trainer(**options):
    return pl.Trainer(
        **{"accelerator": "cpu", "logger": False, "enable_progress_bar": False} | options
    )


@pytest.mark.parametrize("solver", SHORT)
def test_the_module_under_the_users_own_trainer(solver, ratings):
    data = starcast.RatingDataModule(ratings, "items.csv", "users.csv")
    best = ModelCheckpoint("kept", monitor="val/rmse", save_last=True)
    callbacks = [best, EarlyStopping("val/rmse", patience=9), LearningRateMonitor()]
    own = trainer(max_epochs=4, callbacks=callbacks, logger=CSVLogger("logs"))
    own.fit(module := starcast.RatingModule(solver=solver, rank=4), data)
    run = train(*FILES, f"solver={solver}", "model.rank=4", "trainer.max_epochs=4")
    assert own.callback_metrics["val/rmse"] == pytest.approx(curve(run, "val/rmse")[4], abs=1e-5)

    [tested] = own.test(module, data, ckpt_path="best", verbose=False)
    loaded = starcast.RatingModule.load_from_checkpoint(best.best_model_path)
    assert trainer().test(loaded, data, verbose=False) == [tested]
    [predicted] = trainer().predict(loaded, data)
    user, item = (
        torch.from_numpy(index) for index in (data.dataset.test.user, data.dataset.test.item)
    )
    torch.testing.assert_close(loaded(user, item), predicted)
    assert len(module.predictor().recommend(1)) == 10
    starcast.export(best.best_model_path, "shipped")

    more = trainer(max_epochs=6, enable_checkpointing=False)
    more.fit(loaded, data, ckpt_path=best.last_model_path)
    assert more.current_epoch == 6 and more.callback_metrics["train/rmse"] < own.logged_metrics.get(
        "train/rmse", 1.2
    )


def test_the_module_keeps_the_solvers_length_and_refuses_what_it_cannot_honour(ratings):
    data, module = (
        starcast.RatingDataModule(ratings, val_fraction=0),
        starcast.RatingModule(solver="sgd"),
    )
    (own := trainer(enable_checkpointing=False)).fit(module, data)
    assert own.current_epoch == 20
    with pytest.raises(StarcastError, match="was fitted on"):
        trainer().test(module, starcast.RatingDataModule(ratings, seed=1))
    with pytest.raises(StarcastError, match=r"cannot honour trainer\.precision"):
        trainer(precision="bf16-mixed").fit(starcast.RatingModule(), data)
    with pytest.raises(StarcastError, match="belongs to your Trainer"):
        starcast.RatingModule(settings={"trainer.max_epochs": 3})


def test_a_runs_checkpoint_of_any_format_loads_as_a_module():
    stored = Path(__file__).parents[1] / "inference/format1"
    module = starcast.RatingModule.load_from_checkpoint(stored / "checkpoints/last.ckpt")
    pd.testing.assert_frame_equal(
        module.predictor().recommend(), starcast.load(stored / "model").recommend()
    )
