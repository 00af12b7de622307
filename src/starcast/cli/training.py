"""The commands that take Hydra overrides."""

import shlex
from argparse import Namespace

from starcast.messages import printable
from starcast.training.entry import analyse, launch


def train(arguments: Namespace) -> None:
    run = launch(arguments.overrides)
    if run is None or not run.metrics:
        return
    from starcast.report.text import metrics_table

    folder = shlex.quote(str(run.folder))
    print(metrics_table(run.metrics))
    print(f"Fitted in {run.metrics['fit_seconds']:.2f} s and saved in {folder}. Next:")
    print(f"  starcast recommend {folder} --user ID")
    print(f"  starcast predict {folder} PAIRS.csv -o predictions.csv")
    if run.synthetic:
        print("Those ratings were synthetic. For real ones:")
        print("  starcast train data=ml-100k\n  starcast train data=file data.path=RATINGS.csv")


def _analysis(arguments: Namespace) -> None:
    if analysis := analyse(arguments.command, arguments.overrides):
        from starcast.report.text import analysis_table

        print(printable(f"\n{analysis_table(analysis.table)}\n\n{analysis.verdict}".rstrip()))
        print(f"Wrote {', '.join(map(str, analysis.files))}")


explore = baselines = study = _analysis
