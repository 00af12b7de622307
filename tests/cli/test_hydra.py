"""Hydra as its users know it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import FILES, OWN, SHORT, assert_identical, events, planted, train
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.backend_context import Context

import starcast
from starcast import StarcastError
from starcast.cli.main import main

SGD = [*FILES, *SHORT["sgd"]]
RECORD = "+hydra.callbacks.record._target_=own_models.Record"


@pytest.fixture(autouse=True)
def ratings(scratch_folder, monkeypatch):
    monkeypatch.syspath_prepend(OWN[1])
    return planted(users=100, items=60, density=0.4)


def jobs():
    lines = map(json.loads, Path("jobs.txt").read_text().splitlines())
    return [(os.path.relpath(folder), status) for folder, status in lines]


def test_the_work_happens_inside_the_job_and_in_its_folder():
    hydra = [
        "hydra.run.dir=here/${solver.name}",
        "hydra.output_subdir=.hydra",
        "hydra.job.chdir=true",
    ]
    run = train(
        *SGD, RECORD, *hydra, "logger=csv", "logger.csv.save_dir=${hydra:runtime.output_dir}/mine"
    )
    assert run.folder == Path("here/sgd").absolute()
    assert {".hydra", "model", "mine"} < set(os.listdir(run.folder))
    with pytest.raises(StarcastError, match="here/sgd is not empty"):
        train(*SGD, *hydra)
    with pytest.raises(StarcastError, match="cannot read"):
        train(*SGD, RECORD, "data.path=absent.csv", "out=bad")
    starcast.explore(*FILES, RECORD, "hydra.run.dir=report")
    assert jobs() == [("here/sgd", "COMPLETED"), ("bad", "FAILED"), ("report", "COMPLETED")]
    assert Path("report/report.html").exists() and not Path("runs").exists()


def test_each_trial_is_a_job_in_the_sweeps_folder():
    words = [
        "-m",
        *SGD,
        "model.rank=2,3",
        RECORD,
        "hydra.sweep.dir=mine",
        "hydra.sweep.subdir=r${model.rank}",
    ]
    run = train(*words)
    assert [folder for folder, _ in jobs()] == ["mine/r2", "mine/r3", "mine"]
    assert_identical(train(*words, "resume=true"), run)
    assert len(jobs()) == 4


def test_the_basic_sweeper_makes_a_whole_run_of_each_job():
    runs = train("-m", "hydra/sweeper=basic", *SGD, "data.seed=0,1", "out=each")
    assert [run.folder for run in runs] == [Path("each/0"), Path("each/1")]
    assert_identical(runs[1], train(*SGD, "data.seed=1"))
    assert float(runs[0]) == runs[0].metrics["val/rmse"]
    with pytest.raises(StarcastError, match="leave hydra/sweeper out"):
        train("sweep=tpe", "hydra/sweeper=basic")


def test_starcast_inside_the_users_own_application():
    Path("app.py").write_text(
        "import sys, hydra, starcast\n"
        "from hydra.core.hydra_config import HydraConfig\n"
        "@hydra.main(version_base='1.3')\n"
        "def app(config):\n"
        "    words = ['solver=sgd', 'solver.epochs=2', 'trainer.progress=false']\n"
        "    run = starcast.train('-m', *words, f'model.rank=1,{config.rank}')\n"
        "    starcast.fit('ratings.csv', solver='sgd')\n"
        "    mine = HydraConfig.get().job.name, hydra.compose(overrides=['+a=1']), sys.argv[1:]\n"
        "    print(*mine, run.metrics['epochs'])\n"
        "if sys.version_info < (3, 15):  # where hydra.main cannot build its own parser\n"
        "    import argparse; argparse.ArgumentParser._check_help = lambda *_: None\n"
        "app()\n"
    )
    done = subprocess.run([sys.executable, "app.py", "+rank=3"], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["app {'a': 1} ['+rank=3'] 2"], done.stderr


def test_a_missing_launcher_names_its_extra():
    with pytest.raises(StarcastError, match=r"no hydra=launcher=other|no hydra/launcher=other"):
        train("-m", "hydra/launcher=other", "seed=0,1")
    code = (
        "import sys; sys.modules['hydra_plugins.hydra_joblib_launcher'] = None\n"
        "import starcast; starcast.train('-m', 'hydra/launcher=joblib', 'seed=0,1')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "needs the parallel extra" in done.stderr


def test_flags_that_only_print(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    main(["train", *OWN, "model=mlp", "--cfg", "job", "-p", "solver"])
    main(["train", "--help"])
    shown = capsys.readouterr().out
    assert shown.startswith(f"starcast {starcast.__version__}") and "name: autograd" in shown
    assert "logger: csv, mlflow, none, tensorboard" in shown and not Path("runs").exists()


def test_a_search_tries_the_default_model_unless_a_solver_is_named():
    planted(users=100, items=60, timed=True)  # only the default model uses times
    run = train("sweep=tpe", *FILES, "sweep.trials=3")
    table = pd.read_csv(run.folder / "leaderboard.csv")
    assert (len(table), table.trial[0], table.solver[0]) == (3, 0, "gibbs")
    assert_identical(run, train(*FILES, "refit=train+val"))
    named = train("sweep=tpe", *FILES, "sweep.trials=2", "solver=sgd")
    assert "solver" not in pd.read_csv(named.folder / "leaderboard.csv")


def test_seeds_are_one_entry_and_the_sweep_holds_what_a_run_does():
    planted(users=100, items=60, density=0.4, timed=True)
    run = train("-m", *SGD, "seed=0,1,2", "model.rank=0,2", "sweep.objective=val/rmse_no_time")
    table = pd.read_csv(run.folder / "leaderboard.csv").set_index("model.rank")
    each = pd.Series(
        [train(*SGD, f"seed={n}", "model.rank=2").metrics["val/rmse_no_time"] for n in range(3)]
    )
    row = table.loc[2]
    assert (len(table), row.seeds, row.seed) == (2, 3, 0)
    assert (row["val/rmse_no_time"], row["val/rmse_no_time_std"]) == pytest.approx(
        (each.mean(), each.std())
    )
    single = train(*SGD)
    assert single.metrics.keys() < run.metrics.keys()
    assert sorted(os.listdir(run.folder / "checkpoints")) == sorted(
        os.listdir(single.folder / "checkpoints")
    )
    starcast.export(run.folder / "checkpoints/best.ckpt", "best", with_history=True)
    assert_identical("best", run)


def test_tensorboard_names_the_trials_and_merges_the_columns_of_a_folder():
    sweep = train("-m", *SGD, "model.rank=2,3", "out=all/sweep")
    train(*FILES, *SHORT["gibbs"], "out=all/run")
    logs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory("all").Reload()
    names = {
        "run/tensorboard",
        "sweep/0/rank=2",
        "sweep/1/rank=3",
        "sweep/winner",
        "sweep/validation/winner",
    }
    assert set(logs.Runs()) == names
    assert min(logs.Runs()["run/tensorboard"]["tensors"]) == "Progress/val/rmse"
    assert events(sweep.folder).Scalars("final/test_rmse")[0].value == pytest.approx(
        sweep.metrics["test/rmse"]
    )
    board = Context(TBContext(data_provider=data_provider.MultiplexerDataProvider(logs, "all")))
    given = RequestContext(), ""
    table = board.experiment_from_metadata(
        *given, True, board.hparams_metadata(*given), board.hparams_from_data_provider(*given, None)
    )
    assert {"solver.lr", "solver.sweeps"} < {column.name for column in table.hparam_infos}
