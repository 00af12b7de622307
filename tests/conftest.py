import gc
import logging
import os
from contextlib import chdir

import pandas as pd
import pytest
import torch
from hypothesis import settings

# Each test process has one core. Idle threads would only spin, here and in what it starts.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
gc.set_threshold(200_000)
# Without a card the Triton kernels run in Triton's interpreter; this must precede their import.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A folder of planted, timed ratings, and in `run` a finished Gibbs run on them."""
    from helpers import FILES, SHORT, planted, train

    with chdir(folder := tmp_path_factory.mktemp("study")):
        ratings = planted(timed=True, items=400, density=0.15).drop(columns="score")
        test = ratings.sample(frac=0.1, random_state=0)
        ratings.drop(test.index).to_csv("ratings.csv", index=False)
        stranger = test[:100].assign(user="stranger").drop_duplicates("item")
        pd.concat([test, stranger]).to_csv("test.csv", index=False)
        train(*FILES, *SHORT["gibbs"], "data.test_path=test.csv", "model.rank=4", "out=run")
    return folder


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch, request):
    if request.path.name != "test_board.py":  # drawing takes as long as the rest of a small run
        monkeypatch.setattr("starcast.training.board.log_figures", lambda *_: None)
    if "serving" not in request.node.nodeid:  # and this as long as twenty of them
        monkeypatch.setattr("starcast.inference.graphs.write_lists", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STARCAST_CACHE", str(tmp_path / "cache"))
    for name in ("handlers", "level", "propagate"):  # which the command sets
        monkeypatch.setattr(log := logging.getLogger("starcast"), name, getattr(log, name))
    torch.manual_seed(0)


@pytest.fixture
def card(monkeypatch):
    """The machine's GPU or, if it has none, a pretend one on which Triton fails its check."""
    from pretend_card import pretend_card

    from starcast import devices, kernels
    from starcast.kernels.verdict import Verdict

    if torch.cuda.is_available():
        monkeypatch.delenv("STARCAST_CACHE")  # so that the kernels are checked only once
        yield None
        return
    monkeypatch.setattr(kernels, "verdict_on", lambda _: Verdict("the card is pretended", {}))
    with pretend_card() as pretended:
        yield pretended
    devices.fault_of.cache_clear()
    devices.say_once.cache_clear()
