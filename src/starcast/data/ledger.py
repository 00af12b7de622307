"""All that a model was made from: its ratings by part, and its side tables' cells."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from starcast.data.arrays import gather
from starcast.data.dataset import Dataset
from starcast.data.features import Cells
from starcast.data.ratings import Ratings
from starcast.data.settings import DataSettings
from starcast.data.values import among, distinct_ids, index_of

SIDES = ("user", "item")
PARTS = ("train", "val", "test")
FITTED = {None: PARTS[:1], "train+val": PARTS[:2], "all": PARTS}  # by the `refit` setting


@dataclass(frozen=True)
class Ledger:
    """`parts` are the `PARTS`, and "seen" for the pairs without a rating.

    They index `ids`, which are the model's and then any others. `cells` cover the model's rows.
    `settings` are the run's, by key. `forecasts` has the old model's metrics at each update.
    """

    parts: dict[str, Ratings]
    fitted: Collection[str]
    ids: tuple[pa.Array, pa.Array]
    cells: tuple[Cells, Cells]
    settings: dict[str, Any]
    forecasts: list[dict[str, float]] = field(default_factory=list)

    @classmethod
    def of(
        cls, dataset: Dataset, data: DataSettings, refit: str | None, settings: dict[str, Any]
    ) -> "Ledger":
        """Among several processes, each has its share of the training ratings."""
        parts = {name: getattr(dataset, name) for name in (*PARTS, "seen")}
        users, items = dataset.user_ids, dataset.item_ids
        tested = np.count_nonzero(dataset.test.user == len(users))
        unknown = [
            ("test", "user", users, dataset.strangers[:tested]),
            ("seen", "user", users, dataset.strangers[tested:]),
            ("test", "item", items, dataset.unlisted),
        ]
        ids = extended(users, dataset.strangers), extended(items, dataset.unlisted)
        for name, side, known, others in unknown:
            if len(others):
                parts[name] = named(parts[name], side, len(known), others, ids[SIDES.index(side)])
        if refit == "all":
            parts["test"] = parts["test"].latest()
        reading = {key: asdict(data)[key] for key in ("split", "features", "text_model")}
        stored = {f"data.{key}": value for key, value in reading.items()}
        stored["data.columns.weight"] = data.columns.weight
        cells = dataset.users.cells, dataset.items.cells
        return cls(parts, FITTED[refit], ids, cells, settings | stored, dataset.forecasts)

    def rows(self, names: Collection[str]) -> Ratings:
        return sum((self.parts[name] for name in names), self.parts["train"][:0])

    def indexed(self, rows: Ratings, ids: tuple[pa.Array, pa.Array]) -> Ratings:
        """With indices into other ids."""
        user, item = (
            gather(index_of(*own), at)
            for *own, at in zip(self.ids, ids, (rows.user, rows.item), strict=True)
        )
        return replace(rows, user=user, item=item)


def extended(ids: pa.Array, more: pa.Array) -> pa.Array:
    return (
        pa.concat_arrays([ids, distinct_ids(more.filter(~among(more, ids)))]) if len(more) else ids
    )


def named(rows: Ratings, side: str, unknown: int, given: pa.Array, ids: pa.Array) -> Ratings:
    """The rows whose index is `unknown` get that of their `given` id among `ids`."""
    index = getattr(rows, side).copy()
    index[index == unknown] = index_of(given, ids)
    return replace(rows, **{side: index})
