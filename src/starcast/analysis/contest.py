"""The rows that several runs are compared on, in one order, with each run's own indices."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.arrays import gather
from starcast.data.ledger import extended
from starcast.data.ratings import Ratings
from starcast.data.reading import Source
from starcast.data.values import index_of
from starcast.errors import require
from starcast.inference import sources
from starcast.inference.trained import Trained

_ADVICE = "give ratings that none of them was fitted on, with --ratings FILE"


class Contest(NamedTuple):
    """`person` numbers each row's user alike for all the runs."""

    rows: list[Ratings]
    person: np.ndarray
    what: str


def on_file(runs: dict[Path, Trained], source: Source) -> Contest:
    found = []
    for path, trained in runs.items():
        scale = trained.model.head.scale
        raw, rows = sources.read_pairs(
            source, trained.catalogue, scale, True, trained.model.uses_time
        )
        raw.require_on(scale, "")
        require(len(rows), f"{raw.table.name} holds no ratings")
        require(
            trained.history, f"{path} has no histories, to tell what it was fitted on; use its run"
        )
        seen = trained.history.holds(rows).sum() if trained.history else 0
        require(not seen, f"{path} was fitted on {seen:,} of the rows in {raw.table.name}")
        found.append(rows)
    require(len({len(own) for own in found}) == 1, f"the runs read {raw.table.name} differently")
    person = pc.dictionary_encode(raw.as_given("user")).indices.to_numpy()
    return Contest(found, person, f"the rows of {raw.table.name}")


def on_held_out(runs: dict[Path, Trained], part: str | None) -> Contest:
    """By default the test rows, or the validation rows if the first run has none."""
    require(part in (None, "test", "val"), f"the rows must be test or val, not {part!r}")
    found, ids, first = [], [pa.array([], pa.string())] * 2, None
    for path, trained in runs.items():
        require(trained.ledger, f"{path} has not kept its held-out rows; {_ADVICE}")
        assert trained.ledger is not None
        ledger = trained.ledger()
        part = part or ("test" if len(ledger.parts["test"]) else "val")
        rows = ledger.parts[part]
        require(
            len(rows) and part not in ledger.fitted, f"{path} holds no {part} rows out; {_ADVICE}"
        )
        ids = [extended(*own) for own in zip(ids, ledger.ids, strict=True)]
        user, item = (
            gather(index_of(ledger.ids[n], ids[n]), at)
            for n, at in enumerate((rows.user, rows.item))
        )
        order = np.lexsort((rows.rating, item, user))
        own = user[order], item[order], rows.rating[order]
        first = first or own
        same = all(map(np.array_equal, own, first))
        require(same, f"{path} and {next(iter(runs))} hold out different rows; {_ADVICE}")
        found.append(ledger.indexed(rows[order], trained.catalogue.ids))
    return Contest(found, np.unique(own[0], return_inverse=True)[1], f"the {part} rows")
