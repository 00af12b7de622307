"""`starcast split`: a run's training, validation and test rows, for other tools."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from starcast.data import contexts
from starcast.data.catalogue import Catalogue
from starcast.data.ledger import PARTS, Ledger
from starcast.data.ratings import Ratings
from starcast.data.scale import Scale
from starcast.errors import require
from starcast.files import replacing, require_free
from starcast.folders import require_unclaimed
from starcast.inference.output import write_table
from starcast.inference.store import load_ledger


def _frame(rows: Ratings, ledger: Ledger, catalogue: Catalogue, scale: Scale) -> pd.DataFrame:
    table = {"user": ledger.ids[0].take(rows.user), "item": ledger.ids[1].take(rows.item)}
    if words := catalogue.dialect.levels:
        table["rating"] = pa.array(words).take(scale.level(rows.rating).astype(int))
    elif scale.rated:
        table["rating"] = rows.rating
    if rows.time is not None:
        whole = not np.any(rows.time % 1 > 0)
        table["time"] = pa.array(rows.time, from_pandas=True).cast(
            pa.int64() if whole else pa.float64()
        )
    labels = pa.array(["", *(label for _, label in contexts.labels(catalogue.contexts))])
    for n, feature in enumerate(catalogue.contexts if rows.context is not None else ()):
        table[feature.name] = labels.take(rows.context[:, n])  # type: ignore[index]
    return pa.table(table | ({} if rows.weight is None else {"weight": rows.weight})).to_pandas()


def split_run(
    run: Path, out: Path | None, form: str, original: Path | None
) -> dict[str, pd.DataFrame]:
    require(form in ("csv", "parquet"), f"the format must be csv or parquet, not {form!r}")
    if out:
        require_free(out)
        require_unclaimed(out)
    catalogue, scale, ledger = load_ledger(run)
    if original or not ledger:
        from starcast.training.recovering import recovered_ledger

        ledger = recovered_ledger(run, catalogue, bool(ledger), original)
    frames = {name: _frame(ledger.parts[name], ledger, catalogue, scale) for name in PARTS}
    if out:
        with replacing(out) as draft:
            for name, frame in frames.items():
                write_table(frame, draft / f"{name}.{form}")
    return frames
