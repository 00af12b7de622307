import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FILES, SHORT, assert_identical, events, parameters, planted, solver_for, train
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from torch.utils._python_dispatch import TorchDispatchMode

import starcast
from starcast import StarcastError
from starcast.solvers.sgd import Sgd

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CPU_PAIR = ["trainer.accelerator=cpu", "trainer.devices=2", "trainer.progress=false"]


def assert_counted_once_and_written_once(folder, single, trial=""):
    metrics = json.loads((folder / "metrics.json").read_text())
    assert (metrics["world_size"], single.metrics["world_size"]) == (2, 1)
    for name in ("test/count", "test/rmse", "val/rmse"):
        assert metrics[name] == pytest.approx(single.metrics[name], abs=1e-4)
    for path in [folder, *folder.glob("[0-9]")]:
        assert len({file.name.split(".")[-2] for file in path.glob("*/events.*")}) == 1
    curves = (
        [e.value for e in events(f / trial).Scalars("val/rmse")] for f in (folder, single.folder)
    )
    np.testing.assert_allclose(*curves, atol=1e-4)


def test_two_processes_sample_the_single_process_chain_and_a_multirun_runs_once():
    planted(timed=True)
    overrides = [*FILES, *SHORT["gibbs"], "refit=train+val"]
    command = [sys.executable, "-m", "starcast", "train", "-m", *overrides, *CPU_PAIR]
    done = subprocess.run([*command, "seed=0,1", "out=sweep"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("Ratings:"), done.stdout.count("Trial ")) == (1, 2)
    single = train("-m", *overrides, "seed=0,1")
    assert_identical("sweep", single)
    assert_counted_once_and_written_once(Path("sweep"), single, "1")


def test_ddp_under_torchrun_equals_one_process():
    planted()
    overrides = [*FILES, *SHORT["autograd"]]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={find_free_network_port()}"]
    command = [*launcher, "-m", "starcast", "train", *overrides, *CPU_PAIR, "out=pair"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    single = train(*overrides)
    torch.testing.assert_close(parameters("pair"), parameters(single), atol=2e-3, rtol=0)
    assert_counted_once_and_written_once(Path("pair"), single)


def test_an_error_in_the_processes_reaches_the_caller():
    with pytest.raises(StarcastError, match="diverged"):
        train("solver=autograd", "solver.lr=5000", *CPU_PAIR)


def test_asking_for_a_gpu_that_is_not_there(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(StarcastError, match=r"trainer\.accelerator=gpu, but .*CUDA"):
        train("trainer.accelerator=gpu")


def test_running_out_of_gpu_memory_is_a_short_error(monkeypatch):
    def greedy(self, epoch, index):
        if torch.cuda.is_available():
            torch.empty(1 << 42, device="cuda")
        raise torch.OutOfMemoryError("Tried to allocate 9 GiB. Of 8 GiB, 1 GiB is free. More text")

    monkeypatch.setattr(Sgd, "step", greedy)
    with pytest.raises(StarcastError, match=r"out of memory\. Tried.* is free\. Lower model\.rank"):
        train("solver=sgd")


@needs_card
@pytest.mark.parametrize("solver", SHORT)
@pytest.mark.parametrize(("first", "second"), [("cpu", "gpu"), ("gpu", "cpu")])
def test_a_checkpoint_resumes_and_predicts_on_the_other_device(solver, first, second):
    planted(timed=True)
    overrides = [*FILES, *SHORT[solver], "model.rank=4"]
    shorter = "solver.sweeps=10" if solver == "gibbs" else "solver.epochs=2"
    train(*overrides, shorter, f"trainer.accelerator={first}", "out=run")
    moved = train(*overrides, f"trainer.accelerator={second}", "out=run", "resume=true").metrics
    assert moved["test/rmse"] == pytest.approx(train(*overrides).metrics["test/rmse"], abs=0.04)
    results = [
        starcast.load("run", d).predict("ratings.csv", True).iloc[:, 2:] for d in (first, second)
    ]
    np.testing.assert_allclose(*results, atol=1e-5)


class Waits(TorchDispatchMode):
    """Collects the operations for which the host would wait on a GPU."""

    NAMES = (
        "_local_scalar_dense",
        "nonzero",
        "unique",
        "bincount",
        "masked_select",
        "check_errors",
    )

    def __init__(self):
        super().__init__()
        self.seen, self.found = 0, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, kwargs, self.seen = function.__name__, kwargs or {}, self.seen + 1
        indices = args[1] if name.startswith(("index.", "index_put")) else ()
        masked = any(index is not None and index.dtype == torch.bool for index in indices)
        unsized = "repeat_interleave" in name and "output_size" not in kwargs
        if masked or unsized or any(part in name for part in self.NAMES):
            self.found.append(name)
        return function(*args, **kwargs)


@pytest.mark.parametrize("solver", SHORT)
@pytest.mark.parametrize("head", ["ordinal", "gaussian"])
def test_a_step_never_reads_a_value_back(solver, head):
    planted(users=30, items=20, timed=True)
    plain = ["solver.kernels=torch"] * (solver != "autograd")
    ready = solver_for(*FILES, *SHORT[solver], *plain, f"head={head}")
    with Waits() as waits:
        ready.step(1, 0)
    assert waits.seen > 30 and waits.found == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_lists_and_new_users_are_the_same_on_a_gpu(study):
    ratings = pd.read_csv(study / "test.csv")
    cpu, gpu = (starcast.load(study / "run", device) for device in ("cpu", "gpu"))
    for use in (
        lambda model: model.recommend().prediction.mean(),
        lambda model: model.recommend(by="rating").prediction.mean(),
        lambda model: model.fold_in(ratings).predict(ratings).prediction.tolist(),
        lambda model: model.similar(1).similarity.tolist(),
        lambda model: model.explain(1, 1).prediction,
    ):
        assert use(gpu) == pytest.approx(use(cpu), abs=1e-3)
