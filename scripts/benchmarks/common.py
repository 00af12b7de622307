"""What the benchmark scripts share: the data sets, timed commands and tables."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import starcast

STARCAST = [sys.executable, "-m", "starcast"]
FOLDERS = {
    "100k": "ml-100k",
    "1m": "ml-1m",
    "10m": "ml-10M100K",
    "latest-small": "ml-latest-small",
    "tweetings": "movietweetings-100k",
}
TABLES = {
    "tweetings": ("movietweetings-100k/ratings.dat", "movietweetings-100k/movies.dat"),
    "1m-timed": ("ml-1m-timed/ratings.csv", "ml-1m/movies.dat"),
    "ciao": ("ciao/ratings.csv", "ciao/items.csv"),
}


def parser(description: str | None) -> argparse.ArgumentParser:
    own = argparse.ArgumentParser(description=description)
    own.add_argument("data", type=Path, help=f"a folder that holds {', '.join(FOLDERS.values())}")
    return own


def read_triples(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep=r"\s+", usecols=[0, 1, 2], names=["user", "item", "rating"])


def write_split(ratings: pd.DataFrame, folder: Path, seed: int) -> None:
    """Write a random tenth to test.txt and the rest, with all unseen ids, to train.txt."""
    held = np.random.RandomState(seed).random_sample(len(ratings)) < 0.1
    kept = ratings[~held]
    held &= ratings.user.isin(kept.user) & ratings.item.isin(kept.item)
    for name, rows in (("train.txt", ~held), ("test.txt", held)):
        ratings[rows].to_csv(folder / name, sep=" ", header=False, index=False, float_format="%g")


def fixed_split(folder: Path) -> list[str]:
    """Overrides for a folder's train.txt and test.txt, made from ratings.dat if need be."""
    if not (folder / "test.txt").exists():
        names = ["user", "item", "rating"]
        write_split(
            pd.read_csv(folder / "ratings.dat", sep=":", usecols=[0, 2, 4], names=names), folder, 0
        )
    files = {
        "path": "train.txt",
        "test_path": "test.txt",
        "items": "movies.dat",
        "users": "users.dat",
    }
    return [
        "data=file",
        *(f"data.{k}={folder / n}" for k, n in files.items() if (folder / n).exists()),
    ]


def data_overrides(root: Path, name: str) -> list[str]:
    if name in TABLES:
        ratings, items = TABLES[name]
        return ["data=file", f"data.path={root / ratings}", f"data.items={root / items}"]
    folder = root / FOLDERS[name]
    if name in ("1m", "10m"):
        return fixed_split(folder)
    return [f"data={FOLDERS[name]}", f"data.path={folder}"]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def validation_copy(folder: Path) -> Iterator[Path]:
    """A folder like this one whose test.txt is a tenth of the training rows."""
    fixed_split(folder)
    with scratch() as copy:
        write_split(read_triples(folder / "train.txt"), copy, 1)
        shutil.copy(folder / "movies.dat", copy)
        yield copy


class Timed(NamedTuple):
    output: str
    seconds: float
    gigabytes: float


# A process inherits its parent's peak memory, so commands start from a small one of their own.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"\\n{time.perf_counter() - start} {peak * 1024 / 1e9}", end="")
sys.exit(code)
"""


def timed(command: Sequence[Any]) -> Timed:
    """Run a command; its wall time and peak memory."""
    words = [sys.executable, "-c", _METER, *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"failed: {command}\n{done.stdout}{done.stderr}")
    output, _, figures = done.stdout.rpartition("\n")
    return Timed(output, *map(float, figures.split()))


def train_command(out: Path, *overrides: str) -> dict[str, Any]:
    """The metrics of `starcast train` in a new process, with its `seconds` and `gigabytes`."""
    run = timed([*STARCAST, "train", *overrides, "trainer.progress=false", f"out={out}"])
    return json.loads((out / "metrics.json").read_text()) | run._asdict()


def train_here(*overrides: str) -> dict[str, Any]:
    """The metrics of a run in this process, whose files are thrown away."""
    with scratch() as out:
        return starcast.train(*overrides, "trainer.progress=false", f"out={out}").metrics


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, a row as soon as it is ready."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        cells = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
