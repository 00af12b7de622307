"""On a real card: the parity tests, then convergence and speed on MovieLens 10M.

Exits with an error if a test fails or a model misses its RMSE. Times are only reported.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[1]))  # so that it runs by its path, from anywhere
import starcast
from scripts.benchmarks.common import data_overrides, parser, scratch, table
from starcast.data.dataset import Dataset
from starcast.data.loading import load_dataset
from starcast.kernels.verdict import verdict_on
from starcast.training.building import build_solver
from starcast.training.config import compose
from starcast.training.settings import check

TESTS = ["kernels", "solvers/test_gibbs.py", "solvers/test_sgd.py", "training/test_devices.py"]
RANK = 128
BOTH = ("triton", "torch")
# Settings, the kernels to run them on, and the test RMSE that they must reach.
CASES = [
    (f"experiment=fast model.rank={RANK}", BOTH, 0.7845),
    (f"experiment=fast model.rank={RANK} head=ordinal", BOTH, 0.7845),
    (f"experiment=best model.rank={RANK}", BOTH, 0.7500),
    (f"experiment=best model.rank={RANK} head=gaussian", ("triton",), 0.7550),
    ("solver=autograd data.val_fraction=0 solver.epochs=10", (None,), 0.7900),
]


def seconds(work: Callable[[], object], repeats: int = 9) -> float:
    """The median time of `work`, after a first call to warm up."""
    times = []
    for _ in range(repeats + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def steps(data: Dataset, bandwidth: float) -> Iterator[list[object]]:
    """Time single steps, which must not wait for the host, beside the time of their row traffic."""
    # SGD reads and writes an item row for each rating; Gibbs reads a row for each of three passes.
    for name, rows_moved in (("sgd", 2), ("gibbs", 3)):
        floor = len(data.train) * rows_moved * RANK * 4 / bandwidth
        for kernels in BOTH:
            overrides = [f"solver={name}", f"solver.kernels={kernels}", f"model.rank={RANK}"]
            step = partial(
                build_solver(check(compose(overrides)), data, torch.device("cuda")).step, 1, 0
            )
            taken = seconds(step)
            torch.cuda.set_sync_debug_mode("error")
            step()
            torch.cuda.set_sync_debug_mode("default")
            rate = f"{len(data.train) / taken / 1e9:.2f}"
            yield [name, kernels, f"{taken * 1000:.1f} ms", f"{floor * 1000:.1f} ms", rate]


def fits(common: list[str], data: Dataset, missed: list[str]) -> Iterator[list[object]]:
    for case, versions, limit in CASES:
        for kernels in versions:
            overrides = [*common, *case.split(), *[f"solver.kernels={kernels}"] * bool(kernels)]
            with scratch() as out:
                metrics = starcast.train(*overrides, f"out={out}").metrics
                predict = partial(starcast.load(out, "gpu").trained.predict, data.train)
            if not metrics["test/rmse"] <= limit:
                missed.append(f"{case} on {kernels} missed {limit}")
            speed = f"{len(data.train) / seconds(predict, 3) / 1e6:.0f}"
            yield [
                f"`{case}`",
                metrics["kernels"],
                metrics["test/rmse"],
                f"{metrics['fit_seconds']:.2f} s",
                speed,
            ]


def main() -> None:
    root, start = parser(__doc__).parse_args().data, time.perf_counter()
    if not torch.cuda.is_available():
        sys.exit("check_cuda.py needs a CUDA device")
    subprocess.run([sys.executable, "-m", "starcast", "doctor"])  # once, for the tests to share
    tests = [Path(__file__).parents[1] / "tests" / name for name in TESTS]
    failed = subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "8", *tests]).returncode
    missed = ["the tests failed"] * bool(failed)

    common = [*data_overrides(root, "10m"), "trainer.accelerator=gpu", "trainer.progress=false"]
    if fault := verdict_on(torch.device("cuda", 0)).fault:
        missed.append(fault)
    data = load_dataset(check(compose([*common, "data.val_fraction=0"])).data)
    gigabyte = torch.rand(1 << 28, device="cuda")
    bandwidth = 2 * gigabyte.nbytes / seconds(gigabyte.clone)
    card = torch.cuda.get_device_name()
    print(f"{card}, torch {torch.__version__}: copies {bandwidth / 1e12:.2f} TB/s")
    table(
        ["Settings", "Kernels", "Test RMSE", "Fit", "Million predictions a second"],
        fits(common, data, missed),
    )
    table(
        ["Solver", "Kernels", "Step", "Floor", "Billion ratings a second"], steps(data, bandwidth)
    )
    print(f"\nTook {time.perf_counter() - start:.0f} s")
    sys.exit("; ".join(missed) or None)


if __name__ == "__main__":
    main()
