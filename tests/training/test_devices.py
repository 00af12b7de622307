"""Every CUDA branch: on the machine's card if it has one, and else on a pretend one."""

import json
import shutil
import zipfile
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from helpers import FILES, OWN, SHORT, ended, forked, interrupted, planted, solver_for, train
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from torch.utils._python_dispatch import TorchDispatchMode

import starcast
from starcast import StarcastError, devices, parts
from starcast.cli.main import main
from starcast.solvers.gibbs import layout
from starcast.solvers.sgd import Sgd

GPU = "trainer.accelerator=gpu"
TINY = {
    "gibbs": ["solver.sweeps=8", "solver.burn_in=2", "solver.sweeps_per_epoch=4"],
    "sgd": ["solver=sgd", "solver.epochs=2"],
    "autograd": ["solver=autograd", "solver.epochs=2", "solver.batch_size=512"],
}
pretended = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the pretend card")


@pytest.fixture(autouse=True)
def ratings(scratch_folder):
    return planted(users=80, items=50, density=0.5, timed=True).drop(columns="score")


@pytest.fixture(autouse=True)
def few_batches(monkeypatch):
    monkeypatch.setattr("starcast.kernels.reference_sgd.MIN_BATCHES", 16)


def test_the_pretend_card_keeps_cudas_rules(card):
    there, here = torch.ones(3, device="cuda"), torch.ones(3)
    assert (there * 2).is_cuda and not there.cpu().is_cuda and here.to(there).is_cuda
    for wrong in (
        lambda: there + here,
        lambda: there.numpy(),
        lambda: here[there.long()],
        lambda: there.long() @ there.long(),
        lambda: torch.rand(1, device="cuda", generator=torch.Generator()),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            wrong()


@pytest.mark.parametrize(
    ("solver", "words"),
    [
        ("gibbs", "solver.user_drift=true refit=all"),
        ("gibbs", "head=gaussian model.item_bias=false folds=2"),
        ("sgd", "head.link=cloglog solver.l1_user=0.001 metrics=accuracy"),
        ("sgd", "head=gaussian data.val_fraction=0"),
        ("sgd", "head=huber metrics=own"),
        ("autograd", "head.link=probit scheduler=cosine callbacks=model_checkpoint"),
        ("autograd", "model=content trainer.precision=bf16-mixed trainer.gradient_clip_val=1"),
        *(
            (None, f"model={name} trainer.max_epochs=1")
            for name in parts.built_in("model")
            if name != "sequence"
        ),
        ("gibbs", "model=sequence solver.epochs=1 trainer.precision=bf16-mixed"),
    ],
)
def test_every_solver_scorer_and_head_fits_as_on_the_cpu(card, solver, words, monkeypatch):
    monkeypatch.setattr(layout, "CUDA_SCRATCH", 1.5e6)  # for several shards
    words = [*OWN, *FILES, *TINY.get(solver, []), *words.split(), "logger=none"]
    there, here = train(*words, "trainer.accelerator=auto").metrics, train(*words).metrics
    assert there["device"].startswith("cuda") and here["device"].startswith("cpu")
    name = "test/rmse" if "test/rmse" in here else "val/rmse"
    assert there[name] == pytest.approx(here[name], abs=0.06)


@pytest.mark.parametrize("solver", TINY)
def test_a_checkpoint_names_no_device_and_resumes_on_either(card, solver, monkeypatch):
    words = [*FILES, *TINY[solver], "model.rank=4", "trainer.max_epochs=null", "out=run"]
    steps = {"gibbs": 4, "sgd": 1, "autograd": 4}[solver]
    interrupted(monkeypatch, steps, *words, GPU)
    for file in Path("run").rglob("*.ckpt"):
        with zipfile.ZipFile(file) as archive:
            assert b"cuda:" not in archive.read(archive.namelist()[0])
    shutil.copytree("run", "other")
    here, there = (train(*words, "resume=true", *more).metrics for more in ([], [GPU, "out=other"]))
    assert here["test/rmse"] == pytest.approx(there["test/rmse"], abs=0.04)


@pytest.mark.parametrize("words", ["-m model.rank=2,4", "sweep=tpe sweep.trials=2"])
def test_a_trial_that_ran_out_of_memory_is_tried_again(card, words, monkeypatch):
    words, step, calls = [*FILES, *TINY["sgd"], GPU, *words.split(), "out=run"], Sgd.step, []

    def greedy(self, epoch, index):
        if calls.append(epoch) or calls.count(1) == 1 == epoch:
            raise torch.OutOfMemoryError("Tried to allocate 9 GiB. Of 8, 1 GiB is free. More text")
        step(self, epoch, index)

    monkeypatch.setattr(Sgd, "step", greedy)
    board = pd.read_csv(train(*words).folder / "leaderboard.csv")
    assert board.status.tolist() == ["finished", "out of memory"]
    assert "1 GiB is free. Lower model.rank, or share the ratings" in board.error[1]
    resumed = train(*words, "resume=true")
    assert set(pd.read_csv("run/leaderboard.csv").status) == {"finished"}
    assert resumed.metrics["device"].startswith("cuda")


@pytest.mark.parametrize(
    "words",
    [
        "predict ratings.csv -p",
        "recommend --all --genre Drama",
        "recommend --user 1 new --by rating",
        "recommend --ratings ratings.csv",
        "similar --item 1",
    ],
)
def test_every_command_gives_the_same_table(card, study, words):
    command, *words = words.split()
    for device in ("cpu", "gpu"):
        main([command, str(study / "run"), *words, "--device", device, "-o", f"{device}.csv"])
    here, there = (pd.read_csv(f"{device}.csv") for device in ("cpu", "gpu"))
    name = "similarity" if command == "similar" else "prediction"
    assert np.isclose(here[name], there[name], atol=1e-3).mean() > 0.99


def test_the_python_twins(card, study, ratings, capsys):
    here, there = (starcast.load(study / "run", device) for device in ("cpu", "auto"))
    assert there.model.device.type == "cuda"
    assert there.evaluate(study / "test.csv") == pytest.approx(
        here.evaluate(study / "test.csv"), abs=2e-3
    )
    assert there.explain(1, 1).prediction == pytest.approx(here.explain(1, 1).prediction, abs=1e-4)
    there.fold_in(ratings).save("folded")
    starcast.fit(ratings, "items.csv", rank=4, settings={"solver.sweeps": 10}).save("fitted")
    for form in ("model", "parquet", "onnx"):
        starcast.export("fitted", form, form, items_only=form == "parquet")
    lists = [
        starcast.load("model", device).recommend(1, exclude=ratings) for device in ("cpu", "gpu")
    ]
    np.testing.assert_allclose(*(own.prediction for own in lists), atol=1e-4)
    assert len(starcast.load("folded").recommend(1)) == 10
    assert "neighbour" in " ".join(starcast.baselines(*FILES, "hybrid=true").table.iloc[:, 0])
    assert len(starcast.study(*FILES, "k=[2]", "folds=2").table) and starcast.explore(*FILES).files


def test_the_module_under_the_users_own_trainer(card, ratings):
    data, module = starcast.RatingDataModule(ratings), starcast.RatingModule(rank=2, solver="sgd")
    trainer = lightning.Trainer(accelerator="gpu", devices=1, max_epochs=2, logger=False)
    trainer.fit(module, data)
    assert trainer.test(module, data)[0]["test/rmse"] < ratings.rating.std()


@pretended
@pytest.mark.parametrize("solver", ["gibbs", "sgd"])
def test_two_tasks_take_a_card_each(solver):
    words = ["train", *FILES, *TINY[solver], "solver.kernels=torch", GPU, "out=run"]
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    tasks = [
        forked(words, 2, RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", **meeting) for rank in "01"
    ]
    results = [ended(task) for task in tasks]
    assert [code for code, _ in results] == [0, 0], results
    metrics, single = json.loads(Path("run/metrics.json").read_text()), train(*FILES, *TINY[solver])
    assert (metrics["device"], metrics["world_size"]) == ("cuda (pretend card)", 2)
    assert metrics["test/rmse"] == pytest.approx(single.metrics["test/rmse"], abs=0.06)


def test_asking_for_a_gpu_that_is_not_there(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(StarcastError, match=r"trainer\.accelerator=gpu, but .*CUDA"):
        train(GPU)


@pretended
def test_a_card_that_this_pytorch_cannot_use(card, caplog):
    card.fault = "CUDA error: no kernel image is available for execution on the device\nMore"
    devices.fault_of.cache_clear()
    assert train(*TINY["sgd"], "trainer.accelerator=auto").metrics["device"].startswith("cpu")
    assert caplog.text.count("Using the CPU, since the GPU fails a trial operation (CUDA") == 1
    with pytest.raises(StarcastError, match=r"=gpu, but .*no kernel image.*; use"):
        train(GPU)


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
        name, kwargs, self.seen = (
            function.__name__,
            kwargs or {},
            self.seen + (not function.is_view),
        )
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


@pytest.mark.parametrize(("head", "most"), [("gaussian", 12), ("ordinal", 19)])
def test_a_minibatch_of_sgd_takes_few_launches(head, most, monkeypatch):
    launches = []
    for batches in (16, 32):
        monkeypatch.setattr("starcast.kernels.reference_sgd.MIN_BATCHES", batches)
        ready = solver_for(*FILES, "solver=sgd", "solver.kernels=torch", f"head={head}")
        with Waits() as waits:
            ready.step(1, 0)
        launches.append(waits.seen)
    assert (launches[1] - launches[0]) / 16 <= most


@pretended
def test_gibbs_holds_under_120_bytes_a_rating_besides_its_scratch(card, monkeypatch):
    """At ten ratings a user, and with the fixed allowances scaled down."""
    monkeypatch.setattr(layout, "CUDA_SCRATCH", 8e6)
    monkeypatch.setattr("starcast.solvers.gibbs.features.MAX_VALUES", 1 << 16)
    monkeypatch.setattr("starcast.models.linalg.CUDA_ROWS", 512)
    monkeypatch.setattr("starcast.solvers.gibbs.solver.NEWCOMER_ROWS", 512)
    peaks, rng = [], np.random.default_rng(0)
    for size in (20_000, 60_000):
        frame = {"user": np.arange(size) // 10, "item": rng.integers(0, 500, size)}
        frame = pd.DataFrame(frame | {"rating": rng.integers(1, 6, size)})
        card.peak = before = card.live
        starcast.fit(
            frame, settings={"solver.sweeps": 2, "solver.sweeps_per_epoch": 2, "exposure.rank": 64}
        )
        peaks.append(card.peak - before)
    assert (peaks[1] - peaks[0]) / 40_000 < 120 and peaks[0] < 120 * 20_000 + 10e6


def test_a_loaded_model_keeps_no_file_mapped(study):
    model = starcast.load(shutil.copytree(study / "run/model", "model"), "cpu")
    assert not [own for own in psutil.Process().memory_maps() if str(Path.cwd()) in own.path]
    model.save("model")
    assert len(starcast.load("model").recommend(1)) == 10
