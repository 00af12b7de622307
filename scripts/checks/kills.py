"""Kills runs and sweeps at random moments, resumes them, and compares with unbroken ones.

It fails unless every last.ckpt loads, no finished trial is lost or run again, and each result
equals the unbroken one. A fifth of the kills are Ctrl-C.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from multiprocessing.process import BaseProcess
from pathlib import Path

import pandas as pd
import torch

import starcast
from scripts.benchmarks.common import scratch
from starcast.inference.checkpoint import read_checkpoint

CASES = {
    "gibbs": "solver.sweeps=40 solver.sweeps_per_epoch=2",
    "grid": "-m solver=sgd solver.epochs=10 model.rank=2,4 solver.lr=0.3,0.6",
    "sgd": "solver=sgd solver.epochs=60 refit=train+val",
    "autograd": "solver=autograd solver.epochs=10 solver.batch_size=1024",
    "search": "solver=sgd sweep=tpe sweep.trials=6",
}
# Forking from a process that has done the imports puts the kills inside the work.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["starcast.entry", "starcast.training.stages", "torch._dynamo", "numba"]
)


def _train(case: str, out: Path) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    words = [*CASES[case].split(), "trainer.accelerator=cpu", "trainer.progress=false"]
    try:
        starcast.train(*words, f"out={out}", "resume=true")
    except KeyboardInterrupt:
        os._exit(130)


def start(case: str, out: Path) -> BaseProcess:
    process = CONTEXT.Process(target=_train, args=(case, out))
    process.start()
    return process


def finish(case: str, out: Path) -> float:
    process, began = start(case, out), time.perf_counter()
    process.join()
    assert process.exitcode == 0, f"{case} failed"
    return time.perf_counter() - began


def trials(out: Path) -> set[tuple[str, str]]:
    """A trial that ran again would have other timings."""
    return {(path.parent.name, path.read_text()) for path in out.glob("*/metrics.json")}


def kill(case: str, out: Path, after: float, sign: signal.Signals) -> bool:
    """False if the run finished first."""
    process = start(case, out)
    process.join(after)
    if process.is_alive() and process.pid:
        os.kill(process.pid, sign)
    process.join()
    assert process.exitcode in (0, 130, -sign), f"{case} could not be resumed"
    for checkpoint in out.glob("checkpoints/**/last.ckpt"):
        if not checkpoint.parent.name.startswith("."):
            read_checkpoint(checkpoint)
    return process.exitcode != 0


def require_equal(out: Path, unbroken: Path) -> None:
    states = (starcast.load(folder, "cpu").model.state_dict() for folder in (out, unbroken))
    torch.testing.assert_close(next(states), next(states), rtol=0, atol=0)
    first, second = (json.loads((f / "metrics.json").read_text()) for f in (out, unbroken))
    assert all(first[key] == second[key] for key in second if "seconds" not in key)
    if (out / "leaderboard.csv").exists():
        boards = (
            pd.read_csv(f / "leaderboard.csv").drop(columns="fit_seconds") for f in (out, unbroken)
        )
        pd.testing.assert_frame_equal(*boards)
    assert not list(out.rglob(".partial-*"))


def main(kills: int, seed: int) -> None:
    rng, done, seconds = random.Random(seed), Counter[str](), {}
    with scratch() as root:
        for number, case in enumerate(itertools.cycle(CASES)):
            if done.total() >= kills:
                break
            if case not in seconds:
                # The first run may compile kernels, and is then no guide to the others' length.
                seconds[case] = min(finish(case, root / name) for name in (case, f"{case}-again"))
            out, finished = root / f"{case}{number}", set[tuple[str, str]]()
            for _ in range(2):
                sign = signal.SIGINT if rng.random() < 0.2 else signal.SIGKILL
                done[case] += kill(case, out, rng.uniform(0.1, 0.9) * seconds[case], sign)
                assert finished <= (finished := trials(out)), "a trial was lost or repeated"
            finish(case, out)
            assert finished <= trials(out), "a trial was lost or repeated"
            require_equal(out, root / case)
    print(f"Survived {done.total()} kills: {dict(done)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
