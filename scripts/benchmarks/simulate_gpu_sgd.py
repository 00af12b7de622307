"""Runs the GPU's two SGD schedules on the CPU, on real ratings, beside the exact CPU kernel.

The plain PyTorch path runs as it is. The Triton kernel's stale reads are reproduced by the
reference, which advances as many runs in lockstep as the kernel has in flight. Needs Triton.
"""

from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from scripts.benchmarks.common import data_overrides, parser, table, train_here
from starcast.kernels import cuda_sgd, reference_sgd

CASES = [("1m", "solver=sgd"), ("1m", "solver=sgd head=gaussian"), ("10m", "experiment=fast")]


def rows(root: Path) -> Iterator[list[object]]:
    for name, case in CASES:
        overrides = [
            *data_overrides(root, name),
            *case.split(),
            "data.val_fraction=0.1",
            "trainer.accelerator=cpu",
        ]
        exact, batched = (train_here(*overrides, f"solver.kernels={k}") for k in ("numba", "torch"))
        with patch.object(reference_sgd, "schedule", cuda_sgd.schedule):
            stale = train_here(*overrides, "solver.kernels=torch")
        yield [name, f"`{case}`", *(run["val/rmse"] for run in (exact, batched, stale))]


if __name__ == "__main__":
    header = ["Data", "Settings", "CPU kernel", "Minibatches", "Triton's schedule"]
    table(header, rows(parser(__doc__).parse_args().data))
