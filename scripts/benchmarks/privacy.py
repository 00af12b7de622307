"""What can be recovered from an export, and how good its lists are."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import nnls

import starcast
from scripts.benchmarks.common import data_overrides, parser, scratch, table
from starcast.data.history import Csr
from starcast.inference.trained import Trained

USERS = 50


def recovered(trained: Trained, rated: Csr) -> str:
    """Non-negative least squares of users' exposure factors on the items' rows."""
    rows, exact, found = trained.exposure.evidence[:-1].T.double().numpy(), [], []
    for user in np.random.default_rng(0).choice(np.flatnonzero(rated.counts), USERS, False):
        own = rated[np.array([user])].members
        weights = nnls(rows, trained.exposure.user_factors[user, :-1].double(), maxiter=10**5)[0]
        guess = np.lexsort((-trained.catalogue.row_counts[1][:-1], -weights))[: len(own)]
        found.append(np.isin(guess, own).mean())
        exact.append(found[-1] == 1)
    return f"{np.mean(exact):.0%} / {np.mean(found):.0%}"


def pairs(trained: Trained, lists: Csr) -> pd.DataFrame:
    users, items = trained.catalogue.ids
    known = (lists.owners() < len(users)) & (lists.members < len(items))
    columns = users.take(lists.owners()[known]), items.take(lists.members[known])
    return pd.DataFrame({"user": columns[0].to_pylist(), "item": columns[1].to_pylist()})


def row(root: Path, name: str) -> list[object]:
    with scratch() as out:
        starcast.train(*data_overrides(root, name), "trainer.progress=false", f"out={out}/run")
        starcast.export(out / "run", out / "export")
        run, export = (starcast.load(out / part, "cpu") for part in ("run", "export"))
        history = run.trained.history
        assert history
        fitted, held = (pairs(run.trained, own) for own in (history.fitted, history.held_out))
        guessed = export.recommend(n=int(history.fitted.counts.max()) + 10, users=held.user[::20])
        guessed = guessed.merge(fitted, how="left", indicator=True).query("_merge == 'left_only'")
        given = export.recommend(held.user[::20], exclude=fitted)
        hits = [
            len(own.merge(held)) / len(own) for own in (given, guessed.groupby("user").head(10))
        ]
        return [name, *(recovered(model.trained, history.fitted) for model in (run, export)), *hits]


if __name__ == "__main__":
    data = parser(__doc__).parse_args().data
    header = ["Data", "Recovered from the run", "From the export", "Hits with histories", "Without"]
    table(header, (row(data, name) for name in ("tweetings", "100k", "1m")))
