"""Scoring a model's lists while it is fitted."""

from functools import cached_property

import numpy as np

from starcast.data.dataset import Dataset
from starcast.data.history import History
from starcast.evaluation.lists import LIST_METRICS, Liked
from starcast.inference.ranking import fitted_items
from starcast.inference.trained import Trained, fit_exposure
from starcast.models.exposure import Exposure
from starcast.models.model import RatingModel, altered
from starcast.training.settings import Settings
from starcast.training.stopwatch import Stopwatch

CURVE_SHARE = 25  # a curve that decides nothing is drawn from one in so many of the users


class Lists:
    """Every process must make it, but only the first has the histories and scores the lists.

    The fits of a data set, such as a sweep's trials, share its last exposure model.
    """

    def __init__(self, settings: Settings, dataset: Dataset, stopwatch: Stopwatch) -> None:
        self.settings, self.dataset, self.stopwatch = settings, dataset, stopwatch
        if "history" not in dataset.derived:
            with stopwatch.timing("watch"):
                dataset.derived["history"] = History.of(dataset)
        self.history: History = dataset.derived["history"]
        self.by_user: dict[str, np.ndarray] = {}  # the last metrics, for each of `liked.users`

    @cached_property
    def exposure(self) -> Exposure:
        settings, dataset = self.settings, self.dataset
        if dataset.derived.get("exposure", [None])[0] != settings.exposure:
            with self.stopwatch.timing("watch"):
                fitted = fit_exposure(settings.exposure_fitter, dataset.catalogue, self.history)
            dataset.derived["exposure"] = settings.exposure, fitted
        return dataset.derived["exposure"][1]

    @cached_property
    def liked(self) -> Liked:
        settings, dataset = self.settings, self.dataset
        users = settings.listed_users(dataset.item_rows)
        users = users if settings.needs_lists else min(users, max(users // CURVE_SHARE, 200))
        return Liked(dataset.val, dataset.catalogue, dataset.scale, users)

    def measure(self, model: RatingModel) -> dict[str, float]:
        """On the validation rows."""
        found, dataset = {}, self.dataset
        if len(self.liked.users) and not dataset.world.rank:
            exposure = altered(self.exposure).to(model.device)
            trained = Trained(model, exposure, dataset.catalogue, self.history, model.device)
            with self.stopwatch.timing("validation"):
                lists = self.liked.lists(trained, fitted_items(trained))
                found, self.by_user = self.liked.means(lists, "val"), self.liked.by_user(lists)
        return dataset.world.first(found)

    def ndcg(self, model: RatingModel) -> np.ndarray:
        self.measure(model)
        return self.by_user.get(LIST_METRICS[0], np.zeros(0))

    def finished(self, model: RatingModel) -> Trained:
        catalogue = self.dataset.catalogue
        with self.stopwatch.timing("watch"):
            return Trained.finish(
                model, catalogue, self.history, self.stopwatch.device, self.exposure
            )
