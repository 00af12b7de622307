"""The neighbour hybrid, and its regression beside R's `ordinal::clm` on the same regressors."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import starcast
from scripts.benchmarks.common import data_overrides, parser, scratch, table, timed, train_command
from starcast.models.heads import OrdinalHead
from starcast.models.neighbours import Neighbours
from starcast.models.regression import Regression
from starcast.threads import workers

FORMS = {"defaults": [], "raw ratings": ["model.centred=false", "model.shrinkage=0"]}
CLM = """
d <- read.csv(commandArgs(TRUE)[1]); d$y <- ordered(d$y)
seconds <- system.time(fit <- ordinal::clm(y ~ ., data = d, link = commandArgs(TRUE)[2]))[3]
cat(sprintf("%.8f", c(seconds, logLik(fit), coef(fit), sqrt(diag(vcov(fit))))))
"""


def runs(root: Path) -> Iterator[list[object]]:
    for name, split in (("100k", ["data.split=u1"]), ("1m", []), ("10m", ["list_users=0"])):
        for form, words in [*FORMS.items()][: 1 if name == "10m" else None]:
            with scratch() as out:
                data = [*data_overrides(root, name), *split]
                run = train_command(out / "run", *data, "model=neighbours", *words)
            costs = (
                f"{run['fit_seconds']:.1f} s",
                f"{run['seconds']:.1f} s",
                f"{run['gigabytes']:.1f} GB",
            )
            yield [name, form, run["val/rmse"], run["test/rmse"], *costs]


def beside_clm(root: Path) -> Iterator[list[object]]:
    model = starcast.fit(
        root / "ml-100k/u1.base", device="cpu", settings={"model": "neighbours"}
    ).model
    scorer = model.scorer
    assert isinstance(scorer, Neighbours)
    x, y = scorer.regressors(scorer.user, scorer.item), scorer.level + 1.0
    x = x[:, x.any(0)]  # without an item table there is no content
    with scratch() as out:
        pd.DataFrame(x.numpy()).assign(y=y.numpy()).to_csv(out / "x.csv", index=False)
        for link in ("logit", "probit", "cloglog"):
            output = timed(
                ["Rscript", "-e", CLM.replace("\n", ";")[1:], out / "x.csv", link]
            ).output
            seconds, *theirs = map(float, output.split())
            with workers(torch.device("cpu")):
                start = time.perf_counter()
                fit = Regression(x, y, OrdinalHead(model.head.scale, link)).fit(20)
                ours = [fit.log_likelihood, *fit.point.values, *fit.standard_errors()]
                own = time.perf_counter() - start
            gap = np.abs(np.subtract(ours, theirs)).max()
            yield [link, f"{own:.2f} s", f"{seconds:.2f} s", f"{gap:.0e}"]


if __name__ == "__main__":
    root = parser(__doc__).parse_args().data
    header = [
        "Data",
        "Regressors",
        "Validation RMSE",
        "Test RMSE",
        "Fit",
        "Whole command",
        "Memory",
    ]
    table(header, runs(root))
    table(["Link", "Starcast", "`clm`", "Largest difference"], beside_clm(root))
