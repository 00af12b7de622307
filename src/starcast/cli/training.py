"""The commands that take Hydra overrides."""

import json
import shlex
from argparse import Namespace
from typing import TYPE_CHECKING

from starcast.entry import main
from starcast.folders import DESCRIPTION
from starcast.messages import learn_the_rest, printable

if TYPE_CHECKING:
    from starcast.training.run import Run


def train(arguments: Namespace) -> None:
    result = main("train", arguments.overrides)
    for run in result if isinstance(result, list) else [result]:
        if run is not None and run.metrics:
            report(run)


def report(run: "Run") -> None:
    from starcast.report.text import metrics_table

    folder = shlex.quote(str(run.folder))
    print(metrics_table(run.metrics))
    shares = {k.split("/", 2)[2]: v for k, v in run.metrics.items() if k.startswith("worth/bias/")}
    if not run.synthetic and shares:
        told = ", ".join(f"{name.replace('/', ' ')} {share:.0%}" for name, share in shares.items())
        print(printable(f"Share of the biases that each column explains: {told}"))
    described = json.loads((run.folder / "model" / DESCRIPTION).read_text())
    if (share := described["arguments"]["share"]) < 1:
        print(learn_the_rest(share, run.folder))
    print(f"Fitted in {run.metrics['fit_seconds']:.2f} s and saved in {folder}. Next:")
    own = [
        f" --{role} {path}"
        for role, path in described["classes"].items()
        if described[role] == "custom"
    ]
    print(f"  starcast recommend {folder}{''.join(own)} --user ID")
    if described["head"] != "clicks":
        print(f"  starcast predict {folder}{''.join(own)} PAIRS.csv -o predictions.csv")
    if run.synthetic:
        print("Those ratings were synthetic. For real ones:")
        print("  starcast train data=ml-100k\n  starcast train data=file data.path=RATINGS.csv")


def _analysis(arguments: Namespace) -> None:
    if analysis := main(arguments.command, arguments.overrides):
        from starcast.report.text import analysis_table

        print(printable(f"\n{analysis_table(analysis.table)}\n\n{analysis.verdict}".rstrip()))
        print(f"Wrote {', '.join(map(str, analysis.files))}")


explore = baselines = study = _analysis
