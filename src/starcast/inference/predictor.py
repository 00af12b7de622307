"""A trained model with its ids: pairs in, predicted ratings out."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from starcast.data.ratings import Dataset, Ratings
from starcast.data.rows import RawRows
from starcast.data.table import from_frame, read_table
from starcast.devices import enough_memory
from starcast.errors import StarcastError, require
from starcast.models.model import Batch, RatingModel
from starcast.threads import workers

Source: TypeAlias = pd.DataFrame | str | PathLike[str]


@dataclass(frozen=True)
class Catalogue:
    """What a model's rows and columns stand for.

    `users` has the columns id and ratings (the number in training); `items` also has title.
    """

    users: pa.Table
    items: pa.Table
    years: list[int]
    genres: list[str]

    @classmethod
    def of(cls, dataset: Dataset) -> "Catalogue":
        train, items = dataset.train, dataset.items

        def table(ids: pa.Array, index: np.ndarray, **more: list[str]) -> pa.Table:
            return pa.table({"id": ids, "ratings": np.bincount(index, minlength=len(ids)), **more})

        return cls(
            table(dataset.user_ids, train.user),
            table(dataset.item_ids, train.item, title=items.titles[:-1]),
            items.years,
            items.genre_names,
        )

    @cached_property
    def ids(self) -> tuple[pa.Array, pa.Array]:
        return self.users["id"].combine_chunks(), self.items["id"].combine_chunks()

    def counts(self, ratings: Ratings) -> tuple[np.ndarray, np.ndarray]:
        """For each of these rows, the training ratings of its user, and of its item."""
        users, items = (np.append(t["ratings"].to_numpy(), 0) for t in (self.users, self.items))
        return users[ratings.user], items[ratings.item]

    def unknown(self, ratings: Ratings) -> dict[str, int]:
        """How many of these rows have a user, and an item, with no rating in training."""
        users, items = (len(count) - int(np.count_nonzero(count)) for count in self.counts(ratings))
        return {"unknown_users": users, "unknown_items": items}


class Predictor:
    """What `starcast.load` returns."""

    def __init__(self, model: RatingModel, catalogue: Catalogue, device: torch.device) -> None:
        self.model, self.catalogue, self.device = model.to(device).eval(), catalogue, device

    def predict(self, pairs: Source, probabilities: bool = False) -> pd.DataFrame:
        """Predict the pairs in a DataFrame or a file, which has user, item and optionally time.

        The result has the columns user, item and prediction, then on request one p_LEVEL for each
        level. Its `attrs` count the rows with `unknown_users` and with `unknown_items`.
        """
        scale = self.model.head.scale
        require(scale.levels or not probabilities, f"the scale {scale} has no level probabilities")
        raw, ratings = self._read(pairs, rated=False)
        if isinstance(pairs, pd.DataFrame):
            given = (pairs.iloc[raw.keep, raw.columns[role]] for role in ("user", "item"))
        else:
            given = (raw.as_given(role).to_pandas() for role in ("user", "item"))

        predicted, *chances = self.predict_indexed(ratings, probabilities)
        columns = dict(zip(("user", "item"), given, strict=True)) | {"prediction": predicted}
        if probabilities:
            columns |= {f"p_{v:g}": p for v, p in zip(scale.values, chances[0].T, strict=True)}
        result = pd.DataFrame(columns, copy=False)
        result.attrs = self.catalogue.unknown(ratings)
        return result

    def evaluate(self, ratings: Source) -> dict[str, float]:
        """The `test/...` metrics of metrics.json, for the ratings in a DataFrame or a file."""
        from starcast.evaluation.full import evaluate

        raw, indexed = self._read(ratings, rated=True)
        require(len(indexed), f"{raw.table.name} holds no ratings")
        raw.require_on(self.model.head.scale, "")
        with enough_memory("Evaluate on the CPU."):
            return evaluate(self, indexed, "test").metrics

    def _read(self, source: Source, rated: bool) -> tuple[RawRows, Ratings]:
        framed = isinstance(source, pd.DataFrame)
        table = from_frame(source) if framed else read_table(Path(source).expanduser(), 2 + rated)
        raw = RawRows(table, rated, timed=getattr(self.model.scorer, "uses_time", True))
        ratings = raw.indexed(*self.catalogue.ids)
        if not framed:
            self._require_a_known_id(raw, ratings)
        return raw, ratings

    def predict_indexed(self, ratings: Ratings, probabilities: bool = False) -> list[np.ndarray]:
        """Predictions, and on request probabilities, for rows that already hold indices."""

        def predict(chunk: Batch) -> tuple[Tensor, ...]:
            score, head = self.model(chunk), self.model.head
            chances = (head.probabilities(score, chunk.user),) if probabilities else ()
            return head.predict(score, chunk.user), *chances

        with enough_memory("Predict fewer pairs at a time, or on the CPU."), workers(self.device):
            return [part.cpu().numpy() for part in Batch.of(ratings, self.device).map(predict)]

    def _require_a_known_id(self, raw: RawRows, ratings: Ratings) -> None:
        users, items = self.catalogue.ids
        require(len(ratings), f"{raw.table.name} holds no pairs")
        if (ratings.user == len(users)).all() and (ratings.item == len(items)).all():
            user, item = (raw.as_given(role)[0].as_py() for role in ("user", "item"))
            raise StarcastError(
                f"the model knows no id in {raw.table.name}, such as user {user!r} and item "
                f"{item!r}; its own look like {users[0].as_py()!r} and {items[0].as_py()!r}"
            )
