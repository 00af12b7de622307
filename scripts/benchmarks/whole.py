"""`experiment=fast` from file to saved model, beside recosystem and a bare import of Lightning.

Needs R with recosystem and data.table. The `--forms` are made from one folder's timed ratings.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from scripts.benchmarks.common import fixed_split, scratch, table, timed, train_command
from scripts.benchmarks.recosystem import recosystem

BARE = "import torch, lightning.pytorch"
Measure = Callable[[], dict[str, Any]]


def bare() -> dict[str, Any]:
    return timed([sys.executable, "-c", BARE])._asdict()


def fast(*words: str) -> dict[str, Any]:
    with scratch() as out:
        return train_command(out, "experiment=fast", "trainer.accelerator=cpu", *words)


def medians(systems: dict[str, Measure], repeats: int) -> dict[str, list[float]]:
    """Seconds and gigabytes. The systems take turns, and a first turn fills the file cache."""
    turns = [[measure() for measure in systems.values()] for _ in range(repeats + 1)][1:]
    return {
        name: [
            statistics.median(turn[n][key] for turn in turns) for key in ("seconds", "gigabytes")
        ]
        for n, name in enumerate(systems)
    }


def cell(seconds: float, gigabytes: float) -> str:
    return f"{seconds:.1f} s, {gigabytes:.2f} GB"


def sizes(folders: list[Path], rscript: str, repeats: int) -> Iterator[list[object]]:
    for folder in folders:
        systems: dict[str, Measure] = {
            "bare": bare,
            "peer": partial(recosystem, rscript, folder, 2),
            "ours": partial(fast, *fixed_split(folder)),
        }
        found = medians(systems, repeats if folder == folders[0] else 1)
        (imported, _), (peer, _), (ours, _) = found.values()
        cells = cell(*found["ours"]), cell(*found["peer"]), f"{peer / ours:.2f}x"
        yield [folder.name, *cells, f"{ours / imported:.2f}"]


def forms(folder: Path) -> Iterator[list[object]]:
    names = ["user", "item", "rating", "time"]
    ratings = pd.read_csv(
        source := folder / "ratings.dat", sep=":", usecols=[0, 2, 4, 6], names=names
    )
    with scratch() as own:
        ratings.to_parquet(own / "numbers.parquet")
        ratings = ratings.sample(frac=1, random_state=0)
        ratings["user"], ratings["item"] = (f"{r}-" + ratings[r].astype(str) for r in names[:2])
        ratings["time"] = pd.to_datetime(ratings.time, unit="s")
        ratings.to_parquet(own / "text.parquet", index=False)
        ratings.to_csv(own / "text.csv", index=False)
        del ratings
        for name, path, split in (
            ("`ratings.dat`, with times", source, "random"),
            ("`ratings.dat`, with times", source, "last"),
            ("Parquet", own / "numbers.parquet", "random"),
            ("Parquet, shuffled, with text ids", own / "text.parquet", "random"),
            ("CSV, shuffled, with text ids and dates", own / "text.csv", "random"),
        ):
            run = fast("data=file", f"data.path={path}", f"data.split={split}")
            yield [name, split, cell(run["seconds"], run["gigabytes"])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="each has ratings.dat and movies.dat")
    parser.add_argument("--forms", type=Path, metavar="FOLDER")
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--repeats", type=int, default=5, help="for the first folder")
    given = parser.parse_args()
    header = ["Data", "Starcast", "recosystem", "Speed-up", f"Over `{BARE}`"]
    table(header, sizes(given.folders, given.rscript, given.repeats))
    if given.forms:
        table(["File", "Split", "Whole command"], forms(given.forms))
