"""Synthetic data, and short ways to train on it."""

import multiprocessing.forkserver
import os
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

import starcast
from starcast.data.loading import load_dataset
from starcast.threads import workers
from starcast.training import checkpoints
from starcast.training.building import build_solver
from starcast.training.config import compose
from starcast.training.module import SolverModule
from starcast.training.settings import check

SHORT = {
    "sgd": ["solver=sgd", "solver.epochs=6"],
    "autograd": ["solver=autograd", "solver.epochs=4", "solver.batch_size=2048", "solver.lr=0.03"],
    "gibbs": ["solver=gibbs", "solver.sweeps=20", "solver.burn_in=5", "solver.sweeps_per_epoch=5"],
}
CUTPOINTS = np.array([-1.9, -1.0, 0.1, 1.2])
GENRE_EFFECTS = {"Comedy": -0.5, "Drama": 0.6, "Horror": 0.0}
YEAR_EFFECTS = {1980: 0.5, 1990: 0.0, 2000: -0.5}


def planted(users=300, items=200, density=0.3, rank=2, item_spread=0.15, timed=False, seed=0):
    """Write ratings.csv, items.csv and users.csv from a probit model; return the ratings."""
    rng = np.random.default_rng(seed)
    year = rng.choice(list(YEAR_EFFECTS), items)
    genres = rng.random((items, 3)) < 0.4
    item_bias = genres @ list(GENRE_EFFECTS.values()) + [YEAR_EFFECTS[y] for y in year]
    item_bias += rng.normal(0, item_spread, items)
    generous = rng.random(users) < 0.5
    user_bias = 0.8 * (generous - 0.5) + rng.normal(0, 0.2, users)
    taste = rng.normal(0, 0.7, (users, rank)) @ rng.normal(0, 0.7, (rank, items))
    user, item = np.nonzero(rng.random((users, items)) < density)
    frame = pd.DataFrame({"user": user, "item": item})
    score = user_bias[user] + item_bias[item] + taste[user, item]
    if timed:
        day = rng.integers(0, 4, len(user)) * 30
        frame["time"] = 1_500_000_000 + day * 86_400 + rng.integers(0, 3000, len(user))
        score += rng.normal(0, 0.6, (users, 91))[user, day]
    frame["rating"] = 1 + np.searchsorted(CUTPOINTS, score + rng.normal(size=len(user)))
    frame.to_csv("ratings.csv", index=False)
    names = ["|".join(np.array(list(GENRE_EFFECTS))[own]) for own in genres]
    titles = [f"Film {n} ({y})" for n, y in enumerate(year)]
    pd.DataFrame({"title": titles, "genres": names}).to_csv("items.csv", index_label="item")
    pd.DataFrame({"kind": np.where(generous, "a", "b")}).to_csv("users.csv", index_label="user")
    return frame.assign(score=score)


FILES = ["data=file", "data.path=ratings.csv", "data.items=items.csv", "data.users=users.csv"]


TESTS = Path(__file__).parent
OWN = ["--config-dir", str(TESTS / "own")]


def train(*overrides):
    """A run on the CPU, unless an override says otherwise."""
    return starcast.train("trainer.progress=false", "trainer.accelerator=cpu", *overrides)


def dataset(*overrides):
    return load_dataset(check(compose(overrides)).data)


def from_text(text, *overrides, whole=True):
    Path("ratings.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    unsplit = ["data.test_fraction=0", "data.val_fraction=0"] * whole
    return dataset("data=file", "data.path=ratings.csv", *unsplit, *overrides)


def rows(data, part="train"):
    ratings = getattr(data, part)
    users, items = ([*ids.to_pylist(), None] for ids in (data.user_ids, data.item_ids))
    columns = zip(ratings.user, ratings.item, ratings.rating.tolist(), strict=True)
    return [(users[u], items[i], r) for u, i, r in columns]


def solver_for(*overrides, device="cpu"):
    settings = check(compose(overrides))
    return build_solver(settings, load_dataset(settings.data), torch.device(device))


def solved(*overrides, device="cpu"):
    """A fused solver after all its steps, without Lightning."""
    with workers(torch.device(device)):
        solver = solver_for(*overrides, device=device)
        solver.run()
    return solver


def parameters(run):
    folder = Path(getattr(run, "folder", run))
    folder = folder / "model" if (folder / "model").exists() else folder
    state = load_file(folder / "parameters.safetensors")
    return {name: tensor for name, tensor in state.items() if name.startswith(("scorer.", "head."))}


def assert_identical(first, second):
    torch.testing.assert_close(parameters(first), parameters(second), rtol=0, atol=0)


def events(folder):
    """Of a run, a trial, or a sweep's winner."""
    [logs] = {file.parent for file in Path(folder).glob("*/events.*")}
    return EventAccumulator(str(logs), {"histograms": 0, "scalars": 0}).Reload()


def hparams(log):
    content = log.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    values = HParamsPluginData.FromString(content).session_start_info.hparams
    return {key: getattr(value, value.WhichOneof("kind")) for key, value in values.items()}


def interrupted(monkeypatch, after_steps, *overrides):
    """Run until Ctrl-C, with a checkpoint after every epoch."""
    step, calls, handler = SolverModule.training_step, [], signal.getsignal(signal.SIGINT)

    def fragile(self, batch, index):
        calls.append(index)
        if len(calls) > after_steps:
            raise KeyboardInterrupt
        return step(self, batch, index)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "WRITING_SHARE", 1e9)
        patch.setattr(SolverModule, "training_step", fragile)
        train(*overrides)
    assert signal.getsignal(signal.SIGINT) == handler


def curve(run, tag):
    return {event.step: event.value for event in events(run.folder).Scalars(tag)}


def onnx_outputs(folder, frame):
    tables = {side: pd.read_parquet(f"{folder}/{side}s.parquet") for side in ("user", "item")}
    inputs = {
        side: frame[side].map(t.set_index("id")["index"]).fillna(len(t) - 1).to_numpy(np.int64)
        for side, t in tables.items()
    }
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    assert len(session.run(None, {side: index[:1] for side, index in inputs.items()})[0]) == 1
    return np.column_stack(session.run(None, inputs))


# A command is forked from a process that has imported some libraries, but nothing of ours.
FORKS = multiprocessing.get_context("forkserver")
LIBRARIES = ["lightning.pytorch", "torch._dynamo", "numba", "pandas", "matplotlib.figure", "optuna"]
FORKS.set_forkserver_preload(LIBRARIES)
multiprocessing.forkserver.set_forkserver_preload = lambda *_, **__: None  # Starcast adds itself


def forked(words, cards=0, **variables):
    """Start `starcast WORDS` in a process with so many pretend `cards`. It writes to PID.log."""
    start = (
        f"import os, runpy, sys; os.environ.update({dict(os.environ) | variables!r}); "
        f"sys.argv = {['starcast', *map(str, words)]!r}; sys.path.remove({str(TESTS)!r}); "
        "log = os.open(f'{os.getpid()}.log', os.O_WRONLY | os.O_CREAT | os.O_APPEND); "
        "os.dup2(log, 1); os.dup2(log, 2); runpy.run_module('starcast', None, '__main__')"
    )
    if cards:
        start = f"import pretend_card as p; c = p.pretend_card({cards}); c.__enter__(); {start}"
    (process := FORKS.Process(target=exec, args=(start, {}))).start()
    return process


def ended(process, seconds=240):
    """The exit code and the output of a forked command."""
    process.join(seconds)
    process.kill()
    return process.exitcode, Path(f"{process.pid}.log").read_text()
