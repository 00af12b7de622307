import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FILES, SHORT, planted, solver_for, train
from torch.utils._python_dispatch import TorchDispatchMode

import starcast
from starcast import StarcastError
from starcast.solvers.sgd import Sgd

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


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
