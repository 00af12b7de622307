"""A trained model with its ids: pairs in, predicted ratings out."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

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

    def unknown(self, ratings: Ratings) -> dict[str, int]:
        """How many of these rows have a user, and an item, with no rating in training."""
        sides = {"users": (self.users, ratings.user), "items": (self.items, ratings.item)}
        return {
            f"unknown_{name}": int(np.append(table["ratings"].to_numpy() == 0, True)[index].sum())
            for name, (table, index) in sides.items()
        }


class Predictor:
    """What `starcast.load` returns."""

    def __init__(self, model: RatingModel, catalogue: Catalogue, device: torch.device) -> None:
        self.model, self.catalogue, self.device = model.to(device).eval(), catalogue, device

    def predict(
        self, pairs: pd.DataFrame | str | PathLike[str], probabilities: bool = False
    ) -> pd.DataFrame:
        """Predict the pairs in a DataFrame or a file, which has user, item and optionally time.

        The result has the columns user, item and prediction, then on request one p_LEVEL for each
        level. Its `attrs` count the rows with `unknown_users` and with `unknown_items`.
        """
        scale = self.model.head.scale
        require(scale.levels or not probabilities, f"the scale {scale} has no level probabilities")
        framed = isinstance(pairs, pd.DataFrame)
        table = from_frame(pairs) if framed else read_table(Path(pairs).expanduser(), 2)
        timed = getattr(self.model.scorer, "uses_time", True)
        raw = RawRows(table, rated=False, timed=timed)
        ratings = raw.indexed(*self.catalogue.ids)
        if isinstance(pairs, pd.DataFrame):
            given = (pairs.iloc[raw.keep, raw.columns[role]] for role in ("user", "item"))
        else:
            self._require_a_known_id(raw, ratings)
            given = (raw.as_given(role).to_pandas() for role in ("user", "item"))

        predicted, *chances = self.predict_indexed(ratings, probabilities)
        columns = dict(zip(("user", "item"), given, strict=True)) | {"prediction": predicted}
        if probabilities:
            columns |= {f"p_{v:g}": p for v, p in zip(scale.values, chances[0].T, strict=True)}
        result = pd.DataFrame(columns, copy=False)
        result.attrs = self.catalogue.unknown(ratings)
        return result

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
