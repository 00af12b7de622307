"""`starcast compare`: runs side by side, with paired intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from tqdm import tqdm

from starcast.analysis.contest import Contest, on_file, on_held_out
from starcast.data.arrays import gather
from starcast.data.history import Csr
from starcast.data.ratings import Ratings
from starcast.data.reading import Source
from starcast.data.values import index_of
from starcast.errors import require
from starcast.evaluation import paired
from starcast.evaluation.full import HIGHER_IS_BETTER
from starcast.evaluation.lists import LIST_METRICS, Liked
from starcast.evaluation.metrics import Forecast
from starcast.files import replacing
from starcast.folders import CONFIG, require_distinct
from starcast.inference.description import GROUPS, OwnParts
from starcast.inference.ranking import Exclusion
from starcast.inference.store import load_model, own_roles
from starcast.inference.trained import Trained
from starcast.models.model import Batch
from starcast.threads import workers

LEAST_USERS = 10  # that an interval is given for
EDGES = (1, 10, 30, 100, 300, 1000)  # of the bands of training ratings
_INCIDENTAL = ("out", "resume", "ckpt_path", "trainer.progress")


@dataclass(frozen=True)
class Comparison:
    """Each run against the first.

    `table` has a row for each metric and run: its `value`, its `difference`, the `low` and `high`
    ends of the difference's 95% interval, and a `verdict`. `groups` is the same for the RMSE of
    some rows. `settings` has those that differ.
    """

    table: pd.DataFrame
    groups: pd.DataFrame
    settings: pd.DataFrame
    rows: str


def _table(name: str, sums: dict[str, paired.Sums], bootstrap: paired.Bootstrap) -> pd.DataFrame:
    first, *others = sums.values()
    table = pd.DataFrame(
        np.vstack([np.full(3, np.nan), bootstrap.differences(name, first, others)]),
        columns=["difference", "low", "high"],
    )
    if np.count_nonzero(first[:, 0]) < LEAST_USERS:
        table[["low", "high"]] = np.nan
    better = (table.difference > 0) == (name in HIGHER_IS_BETTER)
    verdict = np.where(
        (table.low > 0) | (table.high < 0), np.where(better, "better", "worse"), "not clear"
    )
    table.insert(0, "value", [float(paired.value(name, own.sum(0))) for own in sums.values()])
    table.insert(0, "run", list(sums))
    return table.assign(verdict=np.where(table.low.isna(), "", verdict))


def _fitted_by(other: Trained, trained: Trained) -> Exclusion:
    """Every list leaves out what any run was fitted on, so that all have the same candidates."""
    assert other.history is not None
    (users, items), own, fitted = other.catalogue.ids, trained.catalogue.ids, other.history.fitted
    members = fitted.members if items == own[1] else gather(index_of(items, own[1]), fitted.members)
    return Exclusion(Csr(fitted.starts, members), index_of(own[0], users))


def _list_sums(
    runs: list[Trained], contest: Contest, group: np.ndarray, size: int
) -> Iterator[tuple[list[paired.Sums], float]]:
    """For each run: NDCG and recall over the users whom all runs have, and the coverage."""
    sides = zip(contest.rows, runs, strict=True)
    shared = np.all([rows.user < len(run.catalogue.users) for rows, run in sides], 0)
    for trained, rows in zip(runs, contest.rows, strict=True):
        liked = Liked(rows[shared], trained.catalogue, trained.model.head.scale)
        if len(liked.users):
            of_user = np.zeros(len(trained.catalogue.users), int)
            of_user[rows.user[shared]] = group[shared]
            lists = liked.lists(trained, [_fitted_by(other, trained) for other in runs])
            sums = [
                paired.summed(of_user[liked.users], size, own)
                for own in liked.by_user(lists).values()
            ]
            yield sums, liked.coverage(lists)


def _bands(first: Trained, rows: Ratings) -> Iterator[tuple[str, str, np.ndarray]]:
    """Sets of rows, by the first run's numbers of training ratings."""
    users, items = first.catalogue.counts(rows)
    for by, counts in (("user activity", users), ("item popularity", items)):
        for low, high in zip(EDGES, (*EDGES[1:], np.inf), strict=True):
            label = f"{low} to {high - 1}" if high < np.inf else f"{low} or more"
            yield by, label, (counts >= low) & (counts < high)
    for label, user, item in (
        ("neither", 0, 0),
        ("the user", 1, 0),
        ("the item", 0, 1),
        ("both", 1, 1),
    ):
        yield "new ids", label, ((users == 0) == user) & ((items == 0) == item)


def _settings(path: Path, trained: Trained) -> dict[str, Any]:
    if not (path / CONFIG).is_file():
        return trained.ledger().settings if trained.ledger else {}
    flat = pd.json_normalize(yaml.safe_load((path / CONFIG).read_bytes())).iloc[0].to_dict()
    return {k: v for k, v in flat.items() if k not in _INCIDENTAL and not k.endswith("._target_")}


def compare_runs(
    paths: list[Path],
    ratings: Source | None,
    part: str | None,
    out: Path | None,
    device: torch.device,
    own: OwnParts,
) -> Comparison:
    require(
        len({path.resolve() for path in paths}) == len(paths) > 1, "give two or more different runs"
    )
    require(ratings is None or part is None, "give either --ratings or --rows, not both")
    require_distinct(out, Path(ratings) if isinstance(ratings, str | Path) else None)
    roles = {path: own_roles(path) for path in paths}
    for role in GROUPS:
        used = any(role in theirs for theirs in roles.values())
        require(used or not getattr(own, role), f"no run has its own {role}; leave --{role} out")
    runs = {
        path: load_model(path, device, OwnParts(**{r: getattr(own, r) for r in roles[path]}))
        for path in paths
    }
    first, names = runs[paths[0]], [str(path) for path in paths]
    scale = first.model.head.scale
    for path, trained in runs.items():
        require(trained.model.head.scale == scale, f"{path} and {paths[0]} have different scales")
    contest = on_held_out(runs, part) if ratings is None else on_file(runs, ratings)
    group = contest.person.astype(np.int64) % paired.GROUPS
    bootstrap = paired.Bootstrap(size := int(group.max()) + 1)

    wanted = [*paired.ROWWISE, *["rps", "ece"] * bool(scale.levels), "fcp"] * scale.rated
    sums: dict[str, dict[str, paired.Sums]] = {}
    squares, coverage = {}, {}
    listed = _list_sums([*runs.values()], contest, group, size)
    each = zip(names, runs.values(), contest.rows, strict=True)
    for name, trained, rows in tqdm(each, total=len(names), unit="run", delay=2):
        with workers(device):
            forecast = Forecast.of(trained.model, Batch.of(rows, device))
            for metric in wanted:
                found = paired.rating_sums(metric, forecast, group, size, contest.person)
                sums.setdefault(metric, {})[name] = found
        squares[name] = (forecast.prediction - forecast.rating).square().cpu().numpy()
        if lists := next(listed, None):
            coverage[name] = lists[1]
            for metric, found in zip(LIST_METRICS, lists[0], strict=False):
                sums.setdefault(metric, {})[name] = found

    tables = {metric: _table(metric, found, bootstrap) for metric, found in sums.items()}
    if coverage:  # of all the lists together, so users cannot be drawn for it
        shares = pd.Series(coverage)
        gaps = (shares - shares.iloc[0]).where(shares.index != names[0])
        columns = {"run": names, "value": shares.to_numpy(), "difference": gaps.to_numpy()}
        tables[LIST_METRICS[2]] = pd.DataFrame(columns).assign(verdict="")
    groups = [
        _table(
            "rmse",
            {n: paired.summed(group[at], size, s[at]) for n, s in squares.items()},
            bootstrap,
        ).assign(by=by, group=label, rows=int(at.sum()))
        for by, label, at in _bands(first, contest.rows[0])
        if at.any() and scale.rated
    ]
    stated = {name: _settings(path, runs[path]) for name, path in zip(names, paths, strict=True)}
    settings = pd.DataFrame(
        {n: {k: str(v) for k, v in s.items()} for n, s in stated.items()}
    ).fillna("")
    comparison = Comparison(
        pd.concat(tables, names=["metric"]).reset_index(0).reset_index(drop=True),
        pd.concat(groups, ignore_index=True) if groups else pd.DataFrame(),
        settings[settings.nunique(axis=1) > 1].rename_axis("setting").reset_index(),
        f"{contest.what}: {len(group):,} ratings by {contest.person.max() + 1:,} users",
    )
    if out:
        from starcast.report.comparison import comparison_page

        with replacing(out) as draft:
            draft.write_text(comparison_page(**vars(comparison)), "utf-8")
    return comparison
