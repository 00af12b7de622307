"""Today's data set: yesterday's, with new ratings and table rows, and without some users."""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from starcast.data.arrays import tally
from starcast.data.columns import listed, plain
from starcast.data.dataset import Dataset
from starcast.data.features import Cells, cells_of, item_features, user_features
from starcast.data.joining import Joined, keyed
from starcast.data.ledger import PARTS, SIDES, Ledger, extended, named
from starcast.data.ratings import Ratings
from starcast.data.reading import Source, table_of
from starcast.data.settings import DataSettings
from starcast.data.values import among, distinct_ids, index_of
from starcast.errors import require
from starcast.inference import sources
from starcast.inference.trained import Trained

log = logging.getLogger("starcast")


@dataclass(frozen=True)
class News:
    """What an update is given. `held_out` also learns the validation and test rows."""

    ratings: Source | None = None
    items: Source | None = None
    users: Source | None = None
    forget: sources.Ids | None = None
    held_out: bool = False


class Revision(NamedTuple):
    dataset: Dataset
    unseen: Ratings  # the new ratings, with the old model's indices
    added: Ratings  # all that the old model was not fitted on, with the new indices
    kept: list[np.ndarray]  # for each side's rows, the ratings that the old model was fitted on too


def _read(source: Source, trained: Trained, ledger: Ledger) -> tuple[Ledger, Ratings, Ratings]:
    """The ledger with the new ids, and with its indices the ratings and the pairs without one."""
    catalogue, scale, train = trained.catalogue, trained.model.head.scale, ledger.parts["train"]
    weight = ledger.settings.get("data.columns.weight")
    timed = train.time is not None
    raw, rows = sources.read_pairs(source, catalogue, scale, True, timed, weight, all_new=True)
    if len(rows) and all(
        getattr(rows, s).min() == len(own) for s, own in zip(SIDES, catalogue.ids, strict=True)
    ):
        log.warning(f"Every user and every item in {raw.table.name} is new to the model")
    raw.require_on(scale, "")
    log.info(raw.describe())
    ids = []
    for side, known, own in zip(SIDES, catalogue.ids, ledger.ids, strict=True):
        given = raw.unknown(side, rows, known)
        ids.append(extended(extended(own, given), raw.as_given(side, raw.unrated)))
        rows = named(rows, side, len(known), given, ids[-1])
    rows = (train[:0] + rows).latest()
    return replace(ledger, ids=(ids[0], ids[1])), rows, raw.seen(*ids)[0]


def _repeats(new: Ratings, old: Ratings, fitted: bool) -> tuple[np.ndarray, np.ndarray]:
    """The new rows that say nothing new, or are older; and the old rows that the others replace."""
    rows = np.flatnonzero(old.among(new))
    order = (keys := new.keys()).argsort()
    twin = order[np.searchsorted(keys[order], old[rows].keys())]
    stale = (new.rating[twin] == old.rating[rows]) & fitted
    if new.time is not None and old.time is not None:
        stale = (stale & ~(new.time[twin] > old.time[rows])) | (new.time[twin] < old.time[rows])
    return twin[stale], rows[~stale]


def _cells(side: str, old: Cells, rows: np.ndarray, table: Joined | None, ids: pa.Array) -> Cells:
    """The `old` cells at these `rows`. What a new table says of an id replaces them."""
    cells = {name: np.array(own, object)[rows] for name, own in old.items()}
    names = {plain(name): name for name in cells}
    for name, own in cells_of(side, table, ids).items():
        given = np.array(own, object)
        column = cells.setdefault(names.get(plain(name), name), given)
        column[given != ""] = given[given != ""]
    return {name: own.tolist() for name, own in cells.items()}


def _merged(
    source: Source, trained: Trained, ledger: Ledger, notes: list[str]
) -> tuple[Ledger, Ratings]:
    """The ledger without the ratings that the source replaces, and those that say something new."""
    ledger, new, seen = _read(source, trained, ledger)
    parts, count, changed = dict(ledger.parts, seen=ledger.parts["seen"] + seen), len(new), 0
    for name in PARTS:
        stale, replaced = _repeats(new, parts[name], name in ledger.fitted)
        new, parts[name] = new.without(stale), parts[name].without(replaced)
        changed += len(replaced)
    notes.append(
        f"Of {count:,} ratings, {len(new) - changed:,} are new, {changed:,} replace earlier "
        f"or held-out ones, and {count - len(new):,} are already fitted or are outdated"
    )
    return replace(ledger, parts=parts), new


def _forgotten(
    gone: pa.Array, ledger: Ledger, new: Ratings, notes: list[str]
) -> tuple[Ledger, Ratings]:
    """The ledger and the new ratings without these users' rows."""
    unknown = gone.filter(~among(gone, ledger.ids[0])).to_pylist()
    require(
        len(unknown) < len(gone), f"the model has none of the users to forget: {listed(unknown)}"
    )
    notes.append(f"Forgetting {len(gone) - len(unknown):,} users")
    notes += [f"It does not have {listed(unknown)}"] * bool(unknown)
    stays = ~among(ledger.ids[0], gone)
    parts = {name: own[stays[own.user]] for name, own in ledger.parts.items()}
    return replace(ledger, parts=parts), new[stays[new.user]]


def revise(trained: Trained, ledger: Ledger, news: News, settings: DataSettings) -> Revision:
    catalogue, notes = trained.catalogue, list[str]()
    new, gone = ledger.parts["train"][:0], catalogue.ids[0][:0]
    if news.ratings is not None:
        ledger, new = _merged(news.ratings, trained, ledger, notes)
    if news.forget is not None:
        gone = sources.read_users(news.forget, catalogue)
        ledger, new = _forgotten(gone, ledger, new, notes)

    parts = ledger.parts
    # Rows that were held out as the future would now lie in the past.
    overtaken = len(new) > 0 and settings.split in ("time", "last")
    rest = [name for name in PARTS if name not in ledger.fitted and len(parts[name])]
    learned = rest if news.held_out or overtaken else []
    notes += ["Also learning the rows that were held out"] * bool(learned)
    tables = [
        None if own is None else keyed(table_of(own, 2), side, catalogue.dialect.columns.get(side))
        for side, own in zip(SIDES, (news.users, news.items), strict=True)
    ]
    require(
        len(new) or learned or len(gone) or any(tables),
        "; ".join([*notes, "there is nothing to learn"]),
    )

    old = ledger.rows(ledger.fitted)
    added = ledger.rows(learned).latest() + new
    ids, cells = [], []
    for n, (side, table) in enumerate(zip(SIDES, tables, strict=True)):
        given = [catalogue.ids[n], ledger.ids[n].take(np.unique(getattr(added, side)))]
        own = distinct_ids(pa.concat_arrays(given + ([table.ids] if table else []))).sort()
        ids.append(own if n else own.filter(~among(own, gone)))
        rows = np.append(index_of(ids[n], catalogue.ids[n]), len(catalogue.ids[n]))
        cells.append(_cells(side, ledger.cells[n], rows, table, ids[n]))
    vocabulary = ids[0], ids[1]

    held = {name: parts[name][: None if name in rest and not learned else 0] for name in PARTS[1:]}
    held["seen"] = parts["seen"][among(ledger.ids[1], ids[1])[parts["seen"].item]]
    placed = {name: ledger.indexed(rows, vocabulary) for name, rows in held.items()}

    def unknown_ids(name: str, n: int) -> pa.Array:
        index = getattr(held[name], SIDES[n])
        return ledger.ids[n].take(index[getattr(placed[name], SIDES[n]) == len(ids[n])])

    train = ledger.indexed(old + added, vocabulary)
    require(len(train), "no rating would be left")
    dataset = Dataset(
        train,
        placed["val"],
        placed["test"],
        trained.model.head.scale,
        *vocabulary,
        user_features(cells[0], settings)[0],
        item_features(cells[1], len(ids[1]) + 1, settings)[0],
        placed["seen"],
        pa.concat_arrays([unknown_ids("test", 0), unknown_ids("seen", 0)]),
        unrated=len(placed["seen"]),
        repeated=0,
        dialect=catalogue.dialect,
        notes=tuple(notes),
        contexts=catalogue.contexts,
        unlisted=unknown_ids("test", 1),
        forecasts=ledger.forecasts,
    )
    kept = [
        tally(getattr(train, s)[: len(old)], len(own) + 1)
        for s, own in zip(SIDES, ids, strict=True)
    ]
    return Revision(dataset, ledger.indexed(new, catalogue.ids), train[len(old) :], kept)
