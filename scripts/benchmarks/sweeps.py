"""The classic grid beside recosystem's `tune`, a trial's overhead, and the cost of logging."""

import subprocess
import time
from pathlib import Path

import pandas as pd

from scripts.benchmarks.common import (
    FOLDERS,
    STARCAST,
    data_overrides,
    parser,
    scratch,
    table,
    timed,
    train_command,
)

TRIALS = 200


def classic(root: Path, rscript: str | None) -> None:
    overrides = [*data_overrides(root, "10m"), "trainer.accelerator=cpu", "trainer.threads=2"]
    with scratch() as out:
        ours = train_command(out, "sweep=classic", *overrides)
    rows = [
        [
            "`sweep=classic`, whole command",
            f"{ours['seconds']:.0f} s",
            ours["val/rmse"],
            ours["test/rmse"],
        ]
    ]
    if rscript:
        peer = timed(
            [
                rscript,
                Path(__file__).parent / "peers/recosystem.R",
                root / FOLDERS["10m"],
                2,
                "tune",
            ]
        )
        seconds, rmse = map(float, peer.output.split())
        rows.append(["recosystem's `tune` alone", f"{seconds:.0f} s", rmse, ""])
    table(["System", "Time", "Winner's cross-validated RMSE", "Refitted, test RMSE"], rows)


def overhead(root: Path, name: str, sweep: list[str]) -> list[object]:
    """Everything but fitting, between the ends of the first and the last trial. Linux only."""
    with scratch() as out:
        command = [
            *STARCAST,
            "train",
            *sweep,
            *data_overrides(root, "100k"),
            "trainer.progress=false",
        ]
        with subprocess.Popen(
            [*command, f"out={out}"], stdout=subprocess.PIPE, text=True
        ) as process:
            assert process.stdout
            marks = [
                (
                    time.perf_counter(),
                    int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096,
                )
                for line in process.stdout
                if line.startswith("Trial ")
            ]
        fitting = pd.read_csv(out / "leaderboard.csv").query("trial > 0").fit_seconds.sum()
    each = (marks[-1][0] - marks[0][0] - fitting) / (len(marks) - 1)
    return [name, f"{each:.2f} s", *(f"{marks[n][1] / 1e6:.0f} MB" for n in (19, 99, -1))]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("parts", nargs="*", default=["classic", "overhead", "logging"])
    options.add_argument("--rscript", default="Rscript", help="empty to leave the peer out")
    arguments = options.parse_intermixed_args()
    root = arguments.data
    if "classic" in arguments.parts:
        classic(root, arguments.rscript)
    if "overhead" in arguments.parts:
        sweeps = {
            "grid": ["-m", "solver=sgd", f"solver.l2_bias=range({TRIALS})"],
            "tpe": ["sweep=tpe", f"sweep.trials={TRIALS}"],
        }
        header = ["Sweep", "Overhead a trial", "Memory after 20", "100", f"{TRIALS} trials"]
        table(header, (overhead(root, name, sweep) for name, sweep in sweeps.items()))
    if "logging" in arguments.parts:
        with scratch() as out:
            run = train_command(out, *data_overrides(root, "1m"))
        share = f"{run['log_seconds'] / run['seconds']:.1%}"
        table(
            ["A default run on 1M", "Logging", "Share"],
            [[f"{run['seconds']:.1f} s", f"{run['log_seconds']:.2f} s", share]],
        )


if __name__ == "__main__":
    main()
