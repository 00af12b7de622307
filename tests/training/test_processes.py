"""Several processes, on loopback: started by Starcast, by torchrun, or as Slurm would."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from helpers import (
    FILES,
    OWN,
    SHORT,
    assert_identical,
    ended,
    events,
    forked,
    parameters,
    planted,
    train,
)
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from safetensors.torch import load_file

import starcast
from starcast import StarcastError
from starcast.data import loading
from starcast.training.config import compose
from starcast.training.settings import check
from starcast.world import World

QUIET = ["trainer.accelerator=cpu", "trainer.progress=false"]
PARTS = [*FILES, "data.path=parts"]


@pytest.fixture(autouse=True)
def ratings(scratch_folder):
    """In ratings.csv and in parts/, with pairs rated again and rows without a rating."""
    frame = planted(users=150, items=80, timed=True).drop(columns="score")
    again = frame[::50].assign(rating=1, time=frame.time[::50] + 99)
    frame = pd.concat([again, frame, frame[:9].assign(item=79, rating=np.nan)])
    frame.to_csv("ratings.csv", index=False)
    Path("parts").mkdir()
    for number, rows in zip((1, 2, 10), np.split(np.arange(len(frame)), [40, 3000]), strict=True):
        frame.iloc[rows].to_csv(f"parts/{number}.csv", index=False)
    return frame


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def assert_counted_once_and_written_once(folder, single, trial=""):
    metrics, folder = metrics_of(folder), Path(folder)
    assert (metrics["world_size"], single.metrics["world_size"]) == (2, 1)
    for name in ("test/count", "test/rmse", "val/rmse"):
        assert metrics[name] == pytest.approx(single.metrics[name], abs=1e-4)
    for path in [folder, *folder.glob("[0-9]")]:
        assert len({file.name.split(".")[-2] for file in path.glob("*/events.*")}) == 1
    curves = (
        [e.value for e in events(f / trial).Scalars("val/rmse")] for f in (folder, single.folder)
    )
    np.testing.assert_allclose(*curves, atol=1e-4)


@pytest.mark.parametrize(
    ("count", "words"),
    [
        (2, "refit=all solver.user_drift=true"),
        (3, "data.split=last head=gaussian model.rank=auto"),
        (4, "folds=2 model.item_bias=false"),
        (2, "data.split=time"),
    ],
)
def test_gibbs_on_shares_of_the_parts_equals_one_process_on_one_file(count, words):
    words = [*SHORT["gibbs"], "solver.sweeps=10", *words.split()]
    spread, single = train(*PARTS, *words, f"trainer.devices={count}"), train(*FILES, *words)
    for name in ("parameters", "history"):
        files = (load_file(run.folder / f"model/{name}.safetensors") for run in (spread, single))
        torch.testing.assert_close(*files, rtol=0, atol=0)
    for ours, theirs in zip(
        *(starcast.split(own.folder).values() for own in (spread, single)), strict=True
    ):
        pd.testing.assert_frame_equal(ours, theirs)
    assert (spread.metrics["world_size"], spread.metrics["val/rmse"]) == (
        count,
        single.metrics["val/rmse"],
    )


def test_a_process_holds_only_its_share_and_a_pass_takes_three_collectives():
    counted = [*OWN, "+callbacks.count._target_=own_models.Counting", "trainer.max_epochs=1"]
    train(*counted, *PARTS, "trainer.devices=2", "data.val_fraction=0", "data.test_fraction=0")
    first, second = (json.loads(Path(f"{rank}.json").read_text()) for rank in range(2))
    assert abs(first["ratings"] - second["ratings"]) <= 1 and first["ratings"] < 2000
    assert first["collectives"] == second["collectives"] == 3


@pytest.mark.parametrize("words", ["head=gaussian data.val_fraction=0", "solver.kernels=torch"])
def test_sgd_by_rotating_blocks_fits_as_one_process_does(words):
    planted(users=500, items=200)
    words = [*FILES, "solver=sgd", "model.rank=4", "solver.epochs=10", *words.split()]
    spread, single = train(*words, "trainer.devices=3"), train(*words)
    assert spread.metrics["test/rmse"] == pytest.approx(single.metrics["test/rmse"], abs=0.004)


def test_a_process_reads_only_its_parts(monkeypatch):
    class Stop(Exception):
        pass

    def stop(name, tables, settings, world):
        raise Stop([Path(table.name).name for table in tables])

    monkeypatch.setattr(loading, "Parts", stop)
    with pytest.raises(Stop, match=r"^\['2.csv', '10.csv'\]$"):
        loading.load_dataset(check(compose(PARTS)).data, world=World(1, 2))


def test_a_sweep_on_two_processes_runs_once():
    overrides = [*FILES, *SHORT["gibbs"], "seed=0,1"]
    spread, single = train("-m", *overrides, "trainer.devices=2"), train("-m", *overrides)
    assert_identical(spread, single)
    assert_counted_once_and_written_once(spread.folder, single, "1")


def test_ddp_under_torchrun_equals_one_process():
    overrides = [*PARTS, *SHORT["autograd"], "solver.batch_size=512"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={find_free_network_port()}"]
    command = [
        *launcher,
        "-m",
        "starcast",
        "train",
        *overrides,
        *QUIET,
        "trainer.devices=2",
        "out=pair",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("Ratings:"), done.stdout.count("Fitted in")) == (1, 1)
    single = train(*overrides)
    torch.testing.assert_close(parameters("pair"), parameters(single), atol=2e-3, rtol=0)
    assert_counted_once_and_written_once("pair", single)


def test_an_error_in_the_processes_reaches_the_caller():
    with pytest.raises(StarcastError, match="diverged"):
        train("solver=autograd", "solver.lr=5000", "trainer.devices=2")
    with Path("parts/10.csv").open("a") as file:
        file.write("1,2,1500000000,good\n")
    with pytest.raises(StarcastError, match=r"10\.csv, line \d+: 'good' is not a rating"):
        train(*PARTS, "trainer.devices=2")


def slurm(tasks, words, own=lambda rank: [], **variables):
    """Each task's exit code and output. Without `tasks`, those of the batch script."""
    job = {"JOB_ID": 7, "JOB_NAME": "fit", "NODELIST": "127.0.0.1", "NODEID": 0, "NNODES": 1}
    step = {"STEP_ID": 0, "STEP_NUM_TASKS": tasks, "NTASKS": tasks} if tasks else {}
    port, started = str(find_free_network_port()), []
    for rank in range(tasks or 1):
        given = job | step | {"PROCID": rank, "LOCALID": rank} | variables
        given = {f"SLURM_{name}": str(value) for name, value in given.items()}
        command = ["train", *PARTS, *SHORT["gibbs"], *QUIET, *words.split(), *own(rank)]
        started.append(forked(command, MASTER_PORT=port, **given))
    return [ended(process) for process in started]


@pytest.mark.parametrize(
    ("tasks", "words", "variables", "size"),
    [
        (0, "", {"NTASKS": 4}, 1),
        (1, "trainer.devices=2", {"NTASKS_PER_NODE": 1}, 2),
        (2, "", {}, 2),
        (2, "trainer.devices=2", {"JOB_NAME": "interactive"}, 2),
        (2, "trainer.devices=2 trainer.num_nodes=2", {"NTASKS_PER_NODE": 1, "LOCALID": 0}, 4),
    ],
)
def test_under_slurm(tasks, words, variables, size):
    results = slurm(tasks, words, **variables)
    assert not any(code or "Traceback" in output for code, output in results), results
    assert sum(output.count("Ratings:") + output.count("Fitted in") for _, output in results) == 2
    [folder] = Path("runs").iterdir()
    assert metrics_of(folder)["world_size"] == size
    assert_identical(folder, train(*FILES, *SHORT["gibbs"]))


def test_a_batch_script_of_one_task_starts_its_own_processes(monkeypatch):
    for name, value in {"JOB_ID": "7", "JOB_NAME": "fit", "NTASKS": "1", "PROCID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert train(*FILES, *SHORT["sgd"], "trainer.devices=2").metrics["world_size"] == 2


def test_tasks_that_cannot_work_together_say_why():
    for code, output in slurm(2, "", lambda rank: [f"seed={rank}"]):
        assert code == 1 and "their settings differ" in output
    for code, output in slurm(2, "trainer.devices=3"):
        assert code == 1 and "2 tasks were launched" in output


@pytest.mark.parametrize("victim", ["worker", "parent"])
def test_a_kill_ends_the_job_and_it_resumes_on_another_number_of_processes(victim):
    words = [*PARTS, *SHORT["gibbs"], "solver.sweeps=80", *QUIET, "out=run"]
    job = forked(["train", *words, "trainer.devices=2"])
    while job.is_alive() and not Path("run/checkpoints/last.ckpt").exists():
        time.sleep(0.02)
    family = psutil.Process(job.pid).children(recursive=True)
    workers = [own for own in family if own.ppid() != job.pid]
    os.kill(workers[1].pid if victim == "worker" else job.pid, signal.SIGKILL)
    code, output = ended(job, 60)
    assert not [own for own in psutil.wait_procs(workers, 5)[1] if own.status() != "zombie"]
    if victim == "worker":
        assert code == 1 and "ended with code -9" in output and "resume=true" in output
    assert not Path("run/model").exists()
    resumed = train(*words, "resume=true", f"trainer.devices={3 if victim == 'worker' else 1}")
    assert_identical(resumed, train(*words[:-1]))
