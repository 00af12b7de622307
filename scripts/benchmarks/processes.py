"""Several CPU processes beside one: peak memory, bytes exchanged a pass, and accuracy.

Linux only, on a machine that sends nothing else over its loopback device.
"""

import argparse
import json
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.csv
import pyarrow.parquet
from lightning.pytorch import Callback, LightningModule, Trainer

from scripts.benchmarks.common import STARCAST, scratch, table

PARTS = 16
SOLVERS = {
    "sgd": ["experiment=fast", "data.val_fraction=0.1"],
    "gibbs": ["solver.sweeps=10", "solver.burn_in=0"],
}


class Traffic(Callback):
    """Prints the bytes that all the processes have sent, over the number of passes."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.strategy.barrier()
        self.before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - self.before
        if trainer.is_global_zero:
            print(f"sent {sent // trainer.global_step}", flush=True)


def write_parts(folder: Path) -> Path:
    """The folder's ratings.dat as Parquet files in its `parts`."""
    if not (parts := folder / "parts").exists():
        names = ["user", "_1", "item", "_2", "rating", "_3", "time"]
        rows = pyarrow.csv.read_csv(
            folder / "ratings.dat",
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=":"),
            pyarrow.csv.ConvertOptions(include_columns=names[::2]),
        )
        parts.mkdir()
        for n, start in enumerate(range(0, len(rows), size := -(-len(rows) // PARTS))):
            pyarrow.parquet.write_table(rows.slice(start, size), parts / f"{n}.parquet")
    return parts


def measured(*words: str) -> tuple[float, int, float]:
    """The highest peak memory of any of the run's processes, bytes a pass, and the test RMSE."""
    traffic = "+callbacks.traffic._target_=scripts.benchmarks.processes.Traffic"
    with scratch() as out:
        command = [*STARCAST, "train", *words, traffic, "trainer.progress=false", f"out={out}"]
        job, peak = psutil.Popen(command, stdout=subprocess.PIPE, text=True), 0
        while job.poll() is None:
            with suppress(OSError, psutil.Error):
                for own in (job, *job.children(recursive=True)):
                    status = Path(f"/proc/{own.pid}/status").read_text()
                    peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.1)
        rmse = json.loads((out / "metrics.json").read_text())["test/rmse"]
    return peak * 1024 / 1e9, int(re.findall(r"sent (\d+)", job.stdout.read())[0]), rmse


def rows(folder: Path, counts: list[int], solvers: list[str]) -> Iterator[list[object]]:
    data = ["data=file", f"data.path={write_parts(folder)}", f"data.items={folder}/movies.dat"]
    for solver in solvers:
        for count in counts:
            words = [*SOLVERS[solver], "trainer.accelerator=cpu", f"trainer.devices={count}"]
            peak, sent, rmse = measured(*data, *words)
            yield [
                folder.name,
                f"`{solver}`",
                count,
                f"{peak:.2f} GB",
                f"{sent / 1e6:,.0f} MB",
                rmse,
            ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each has ratings.dat and movies.dat")
    parser.add_argument("--processes", nargs="+", type=int, default=[1, 4])
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=[*SOLVERS])
    given = parser.parse_args()
    header = ["Data", "Solver", "Processes", "Peak of any", "Sent a pass", "Test RMSE"]
    table(
        header, (row for own in given.folders for row in rows(own, given.processes, given.solvers))
    )
