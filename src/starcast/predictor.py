"""The model that users hold: DataFrames in, DataFrames out."""

import logging
from collections.abc import Mapping, Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from starcast.data.arrays import tally
from starcast.data.ratings import Ratings
from starcast.data.reading import Source
from starcast.data.table import with_index
from starcast.data.values import index_of
from starcast.devices import enough_memory
from starcast.errors import require
from starcast.evaluation.full import evaluate
from starcast.evaluation.lists import list_report
from starcast.files import require_free
from starcast.folders import MODEL_FILES, is_model, require_unclaimed
from starcast.inference import recommending, sources, store
from starcast.inference.arrivals import with_arrivals
from starcast.inference.description import OwnParts
from starcast.inference.explaining import Explanation, explain
from starcast.inference.folding import Folding
from starcast.inference.naming import one_item
from starcast.inference.newcomers import read_new_ratings
from starcast.inference.ranking import fitted_items
from starcast.inference.revising import News
from starcast.inference.sources import Id, Ids
from starcast.inference.trained import Trained
from starcast.messages import printable
from starcast.threads import torch_threads

log = logging.getLogger("starcast")
_NO_HISTORY = "This model has no rating histories, so {}; give them with --exclude FILE"
_NO_USERS = "this model holds items only: fold a user in, with --ratings or fold_in"


class Predictor:
    """What `starcast.fit` and `starcast.load` return. `model` is its `nn.Module`.

    Tables are given as DataFrames or paths, and `196` and `"196"` are the same id.
    """

    def __init__(
        self, trained: Trained, unmatched: list[str] | None = None, own: OwnParts = OwnParts()
    ) -> None:
        self._own, self._foldings = own, dict[bool, Folding]()
        self.trained, self.model = trained, trained.model
        self.unmatched, self._folded = unmatched or [], unmatched is not None

    def with_items(self, items: Source, text_model: str | None = None) -> "Predictor":
        """A model that also has the new items of this table, predicted from their features."""
        return self._with("item", items, text_model)

    def with_users(self, users: Source, text_model: str | None = None) -> "Predictor":
        """Likewise for new users. Those who have ratings are better served by `fold_in`."""
        return self._with("user", users, text_model)

    def _with(self, side: str, table: Source, text_model: str | None) -> "Predictor":
        trained = with_arrivals(self.trained, side, table, text_model)
        return Predictor(trained, self.unmatched if self._folded else None)

    def predict(
        self,
        pairs: Source,
        probabilities: bool = False,
        items: Source | None = None,
        users: Source | None = None,
    ) -> pd.DataFrame:
        """Predict pairs, which have user, item, and optionally time and contexts.

        `items` and `users` are tables of new ones.

        The result has the columns user, item and prediction, then on request one p_LEVEL for each
        level. Ratings in words also get the nearest `level`. Its `attrs` count the rows with
        `unknown_users` and with `unknown_items`.
        """
        self._require_rated("predict")
        if items is not None:
            return self.with_items(items).predict(pairs, probabilities, users=users)
        if users is not None:
            return self.with_users(users).predict(pairs, probabilities)
        scale, catalogue = self.model.head.scale, self.trained.catalogue
        require(scale.levels or not probabilities, f"the scale {scale} has no level probabilities")
        raw, ratings = sources.read_pairs(pairs, catalogue, scale, False, self.model.uses_time)
        self._require_own(ratings.user)
        if isinstance(pairs, pd.DataFrame):
            frame, kept = with_index(pairs), slice(None) if raw.whole else raw.keep
            given = (frame.iloc[kept, raw.columns[role]] for role in ("user", "item"))
        else:
            given = (raw.as_given(role).to_pandas() for role in ("user", "item"))

        predicted, *chances = self.trained.predict(ratings, probabilities)
        columns = dict(zip(("user", "item"), given, strict=True)) | {"prediction": predicted}
        words = catalogue.dialect.levels
        if words:
            nearest = scale.level(predicted).astype(int)
            columns["level"] = pd.Categorical.from_codes(nearest, words, ordered=True)
        if probabilities:
            names = words or [f"{value:g}" for value in scale.values]
            columns |= {f"p_{name}": p for name, p in zip(names, chances[0].T, strict=True)}
        result = pd.DataFrame(columns, copy=False)
        result.attrs = catalogue.unknown(ratings)
        new_users, new_items = result.attrs.values()
        log.log(
            logging.WARNING if max(new_users, new_items) * 2 > len(result) else logging.INFO,
            f"Predicted {len(result):,} pairs; {new_users:,} had an unknown user and "
            f"{new_items:,} an unknown item",
        )
        return result

    def recommend(
        self,
        users: Ids | None = None,
        n: int = 10,
        *,
        by: str = "watch",
        genres: str | Sequence[str] = (),
        min_year: int | None = None,
        max_year: int | None = None,
        candidates: Ids | None = None,
        exclude: Source | None = None,
        context: Mapping[str, object] | None = None,
    ) -> pd.DataFrame:
        """The best `n` unrated items for these users, or for all.

        `by` is "watch", for exposure times the chance of liking, or "rating". The result has the
        columns user, rank, item, prediction, p_high (the chance of a high rating) and title.
        """
        self._require_order(n, by)
        catalogue = self.trained.catalogue
        ids = catalogue.ids[0] if users is None else sources.read_users(users, catalogue)
        require(len(catalogue.users) or users is not None, _NO_USERS)
        require(len(ids), "no users were given")
        if self._folded:
            self._require_own(index_of(ids, catalogue.ids[0]))
        allowed = catalogue.having(
            [genres] if isinstance(genres, str) else genres, min_year, max_year
        )
        if candidates is not None:
            allowed &= np.isin(
                np.arange(len(allowed)), sources.read_candidates(candidates, catalogue)
            )
        excluded = [] if exclude is None else [sources.read_exclusions(exclude, catalogue, ids)]
        if not (excluded or self.trained.history):
            log.warning(_NO_HISTORY.format("lists may hold items already rated"))
        return recommending.recommend(
            self.trained.in_context(context), ids, n, by, allowed, excluded
        )

    def fold_in(self, ratings: Source, scale: Sequence[float] | None = None) -> "Predictor":
        """A model of these users alone, from their ratings and without retraining.

        The ratings have item and rating, or title, year and rating; without a user column they
        are those of the user "new". `scale` is their (low, high) if it is not the model's. The
        result's `unmatched` lists the items that were not found. The ratings of a user whom the
        model knows are added to their earlier ones.
        """
        own, catalogue = self.model.head.scale, self.trained.catalogue
        require(not self._folded, "fold users into the model that was trained or loaded")
        new = read_new_ratings(ratings, catalogue, own, scale, self.model.uses_time)
        timed = new.ratings.time is not None and not np.isnan(new.ratings.time).all()
        folding = self._foldings[timed] = self._foldings.get(timed) or Folding(self.trained, timed)
        with torch_threads(1):  # the matrices are small
            folded = folding.fold_in(new)
        known = np.count_nonzero(catalogue.row_counts[0][index_of(new.ids, catalogue.ids[0])])
        told = f"Matched {len(new.ratings):,} ratings"
        told += f" and {len(new.seen.members):,} items seen but not rated" * bool(
            new.seen.members.size
        )
        told += f", added to the earlier ones of {known:,} known user(s)" * bool(
            known and new.named
        )
        log.info(
            printable("\n  ".join([told + ". Not matched:" * bool(new.unmatched), *new.unmatched]))
        )
        if known and new.named and not self.trained.history:
            log.warning(_NO_HISTORY.format("lists may hold items rated earlier"))
        return Predictor(folded, new.unmatched)

    def update(
        self,
        ratings: Source | None = None,
        items: Source | None = None,
        users: Source | None = None,
        *,
        forget: Ids | None = None,
        held_out: bool = False,
        text_model: str | None = None,
    ) -> "Predictor":
        """A model that has also learned these ratings and table rows. This one is left as it is.

        `forget` is users to remove. `held_out` also learns the run's validation and test rows.
        """
        # The one call of this class that trains, and so the only one that needs Lightning.
        update_model = import_module("starcast.training.updating").update_model
        news = News(ratings, items, users, forget, held_out)
        return Predictor(update_model(self.trained, news, self._own, text_model), own=self._own)

    @property
    def forecasts(self) -> pd.DataFrame:
        """A row for each update so far: the metrics of the model before it, on its new ratings."""
        rows = self.trained.ledger().forecasts if self.trained.ledger else []
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="update"))

    def audience(
        self,
        item: Id,
        n: int = 10,
        *,
        by: str = "watch",
        context: Mapping[str, object] | None = None,
    ) -> pd.DataFrame:
        """The best `n` users for an item that they have not rated, ordered as by `recommend`."""
        self._require_order(n, by)
        require(len(self.trained.catalogue.users), _NO_USERS)
        if not self.trained.history:
            log.warning("This model has no rating histories, so these users may have rated it")
        return recommending.audience(self.trained.in_context(context), self._item(item), n, by)

    def similar(
        self, item: Id | None = None, n: int = 10, *, user: Id | None = None
    ) -> pd.DataFrame:
        """The items most like one, named by id or title; or the users most like a `user`."""
        require(n >= 1, f"n must be at least 1, not {n}")
        require((item is None) != (user is None), "give either an item or a user")
        if item is not None:
            side, name, row = "item", item, self._item(item)
        else:
            assert user is not None
            ids, side, name = self.trained.catalogue.ids[0], "user", user
            row = int(index_of(sources.read_users(user), ids)[0])
            require(row < len(ids), f"there is no user {user!r}")
        result = recommending.similar(self.trained, side, row, n)
        require(len(result), f"the model knows too little of {side} {name!r} to compare it")
        return result

    def explain(
        self, user: Id, item: Id, context: Mapping[str, object] | None = None
    ) -> Explanation:
        """One prediction as its bias terms and its taste term, with its distribution."""
        self._require_rated("explain")
        index = index_of(sources.read_users(user), self.trained.catalogue.ids[0])
        self._require_own(index)
        if not self.trained.catalogue.row_counts[0][index[0]]:
            log.warning(f"User {user!r} has no ratings in the model")
        return explain(self.trained.in_context(context), int(index[0]), self._item(item))

    def evaluate(self, ratings: Source, exclude: Source | None = None) -> dict[str, float]:
        """The `test/...` metrics of metrics.json, and those of the top-10 lists.

        Rows that the model was fitted on are scored apart, as `fitted/...`. A model without
        histories needs its training pairs as `exclude` to know them.
        """
        trained, catalogue, scale = self.trained, self.trained.catalogue, self.model.head.scale
        raw, rows = sources.read_pairs(ratings, catalogue, scale, True, self.model.uses_time)
        require(len(rows), f"{raw.table.name} holds no ratings")
        if len(raw.unrated):
            log.warning(f"Skipped {len(raw.unrated):,} rows with no rating")
        raw.require_on(scale, "")
        self._require_own(rows.user)
        everyone = np.arange(len(catalogue.users))
        fitted = fitted_items(trained)
        if exclude is not None:
            fitted.append(sources.read_exclusions(exclude, catalogue, catalogue.ids[0]))
        if trained.history and trained.history.keys is not None:
            seen = trained.history.holds(rows)
        elif fitted and fitted[0].own:
            seen = fitted[0].lists.hold(rows.user, rows.item) & (rows.user < len(everyone))
        else:
            self._require_held_out(rows, raw.table.name)
            seen = np.zeros(len(rows), bool)

        metrics: dict[str, float] = {"test/count": 0}
        for name, part in (("test", rows[~seen]), ("fitted", rows[seen])):
            if len(part):
                with enough_memory("Evaluate on the CPU."):
                    metrics |= evaluate(self.model, catalogue, part, name).metrics
        if seen.any():
            log.warning(f"The model was fitted on {seen.sum():,} of these rows: see fitted/")
        return metrics | (list_report(trained, rows[~seen], fitted, "test") if fitted else {})

    def _require_held_out(self, rows: Ratings, name: str) -> None:
        """Without histories, a file that holds the training rows still shows in its counts."""
        counts = self.trained.catalogue.row_counts[0]
        given = tally(rows.user, len(counts))
        shared = (given > 0) & (counts > 0)
        require(
            counts[shared].sum() < 20 or (given < counts)[shared].any(),
            f"{name} seems to hold the rows that the model was fitted on, and the model has no "
            "histories to tell which they are; give them with --exclude FILE",
        )
        if counts.any():
            log.warning(_NO_HISTORY.format("all rows count as held out, and lists are not scored"))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a model folder, with histories and ratings. Only an earlier model is replaced."""
        target = Path(folder).expanduser()
        require_unclaimed(target)
        require_free(target, MODEL_FILES * is_model(target))
        store.save_model(target, self.trained)

    def _item(self, name: Id) -> int:
        return one_item(sources.read_users(name)[0].as_py(), self.trained.catalogue)

    def _require_order(self, n: int, by: str) -> None:
        require(n >= 1, f"n must be at least 1, not {n}")
        require(by in ("watch", "rating"), f"by must be watch or rating, not {by!r}")
        if by == "rating":
            self._require_rated("list by")

    def _require_rated(self, verb: str) -> None:
        require(self.model.head.scale.rated, f"a model of clicks has no ratings to {verb}")

    def _require_own(self, user: np.ndarray) -> None:
        ids = self.trained.catalogue.ids[0]
        if self._folded:
            problem = f"this model holds only the users folded in, such as {ids[0].as_py()!r}"
            require((user < len(ids)).all(), problem)
