"""`starcast explore`: what a set of ratings looks like, before any model."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from starcast.analysis.results import Analysis, output_folder, save
from starcast.analysis.worth import feature_section
from starcast.data.arrays import tally
from starcast.data.dataset import Dataset
from starcast.data.loading import load_dataset
from starcast.data.settings import DataSettings
from starcast.models.effects import calendar
from starcast.report import charts
from starcast.report.page import Section, page

log = logging.getLogger("starcast")
LISTED = 10
CHARTED_GENRES = 30
BINS = 40  # for a continuous scale


@dataclass
class Settings:
    data: DataSettings
    out: str


def _grouped(index: np.ndarray, total: np.ndarray, count: np.ndarray | None = None) -> pd.DataFrame:
    """The number of ratings, and their mean, for each index that has any."""
    size = int(index.max()) + 1
    groups = pd.DataFrame({"ratings": tally(index, size, count), "mean": tally(index, size, total)})
    groups["mean"] /= groups["ratings"]
    return groups[groups["ratings"] > 0]


class Survey:
    """The sections of the report, for a data set whose ratings are all in `train`."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.ratings, self.features = dataset, dataset.train, dataset.items
        ratings, size = self.ratings, len(dataset.item_ids)
        self.mean = float(ratings.rating.mean(dtype=np.float64))
        self.totals, self.counts = (
            tally(ratings.item, size, ratings.rating),
            tally(ratings.item, size),
        )
        self.user_counts = tally(ratings.user, len(dataset.user_ids))
        names = zip(self.features.titles, dataset.item_ids.to_pylist(), strict=False)
        self.items = pd.DataFrame({"Item": [title or item for title, item in names]})
        self.items = self.items.assign(
            Ratings=self.counts, Mean=pd.Series(self.totals) / self.counts
        )

    def facts(self) -> dict[str, str]:
        users, items = np.count_nonzero(self.user_counts), np.count_nonzero(self.counts)
        density = len(self.ratings) / users / items
        return {
            "Ratings": f"{len(self.ratings):,}",
            "Users": f"{users:,}",
            "Rated items": f"{items:,}",
            "Sparsity": f"{1 - density:.{2 if density > 0.001 else 4}%}",
            "Mean rating": f"{self.mean:.3f}",
            "Deviation": f"{self.ratings.rating.std(dtype=np.float64):.3f}",
        }

    def quality(self) -> Section:
        features, dataset = self.features, self.dataset
        counts = {
            "Rows with no rating, skipped": dataset.unrated,
            "Repeated ratings of a pair, dropped": dataset.repeated,
            "Users listed but with no rating": int((self.user_counts == 0).sum()),
            "Items listed but with no rating": int((self.counts == 0).sum()),
        }
        items = {
            "Items with no title": features.titles[:-1].count(""),
            "Items with no release year": int((features.year[:-1] == len(features.years)).sum()),
            "Items with no genre": int((~features.genres[:-1].any(1)).sum()),
            "Items that repeat another's title": int(self.items["Item"].duplicated().sum()),
        }
        tables = [
            pd.DataFrame(part.items(), columns=["Check", "Count"]) for part in (counts, items)
        ]
        text = "Sparsity is the share of user and item pairs that have no rating."
        return Section("Missing values and duplicates", [text], tables=tables)

    def distribution(self) -> Section:
        scale, size = self.dataset.scale, len(self.ratings)
        half = scale.step / 2 if scale.levels else 0
        span = (scale.low - half, scale.high + half)
        counts, edges = np.histogram(self.ratings.rating, scale.levels or BINS, span)
        values = scale.values if scale.levels else (edges[:-1] + edges[1:]) / 2
        text, halves, tables = [f"The scale is {scale}."], None, []
        if scale.levels and scale.step == 0.5 and scale.low % 0.5 == 0:
            halves = values % 1 > 0
            share = counts[halves].sum() / size
            text[0] += (
                f" {1 - share:.1%} of the ratings are whole stars, and {share:.1%} half stars."
            )
        if 0 < scale.levels <= 21:
            columns = {"Rating": [f"{v:g}" for v in values], "Ratings": counts}
            tables.append(pd.DataFrame(columns | {"Share": [f"{n / size:.1%}" for n in counts]}))
        figure = charts.distribution(pd.Series(counts, values), halves)
        return Section("Rating distribution", text, [figure], tables)

    def activity(self) -> Section:
        text, figures = [], []
        for side, counts in (("item", self.counts), ("user", self.user_counts)):
            counts = np.sort(counts[counts > 0])
            if counts[0] == counts[-1]:
                text.append(f"Ratings per {side} are left out: every {side} has {counts[0]:,}.")
                continue
            top = counts[-max(len(counts) // 10, 1) :]
            text.append(
                f"Half of the {side}s have at most {counts[(len(counts) - 1) // 2]:,} ratings; the "
                f"range is {counts[0]:,} to {counts[-1]:,}. The busiest {len(top):,} have "
                f"{top.sum() / counts.sum():.0%} of all ratings."
            )
            figures += charts.activity(counts, side)
        tables = [
            self.items.nlargest(LISTED, "Ratings").rename(columns={"Item": "Most rated items"})
        ]
        return Section("Ratings per item and user", text, figures, tables)

    def times(self) -> Section:
        groups = dict.fromkeys(["day of month", "year of rating", "release year"], pd.DataFrame())
        if self.ratings.time is not None:
            timed = self.ratings[~np.isnan(self.ratings.time)]
            assert timed.time is not None
            year, day = calendar(timed.time)
            groups["day of month"] = _grouped(day, timed.rating)
            groups["year of rating"] = _grouped(year, timed.rating)
        released = np.append(self.features.years, 0).astype(int)[self.features.year[:-1]]
        groups["release year"] = _grouped(released, self.totals, self.counts).drop(
            0, errors="ignore"
        )
        figures = [charts.means(own, by, self.mean) for by, own in groups.items() if len(own) > 1]
        text = [
            "Larger dots have more ratings; the dashed line is the overall mean. Dates are UTC."
        ]
        left_out = [
            f"Mean rating by {by} is left out: that column is absent or constant."
            for by, own in groups.items()
            if len(own) < 2
        ]
        return Section("Time", text * bool(figures) + left_out, figures)

    def genres(self) -> Section:
        hot = self.features.genres[:-1]
        if (hot == hot[0]).all():
            return Section("Genres", ["Genres are left out: that column is absent or constant."])
        columns = {"Items": hot.sum(0), "Ratings": self.counts @ hot, "Mean": self.totals @ hot}
        table = pd.DataFrame(columns, pd.Index(self.features.genre_names, name="Genre"))
        table["Mean"] /= table["Ratings"]
        table = table.sort_values("Ratings", ascending=False, kind="stable")
        shown, bare = table[:CHARTED_GENRES], self.items[~hot.any(1)]
        figures = [
            charts.bars(
                shown["Mean"].dropna().sort_values(),
                "Mean rating by genre",
                "mean rating",
                dots=True,
            ),
            charts.bars(shown["Ratings"].iloc[::-1], "Ratings by genre", "ratings"),
        ]
        text = f"An item counts under each of its genres. Items with no genre: {len(bare):,}"
        tables = [table.reset_index()]
        if len(bare):
            text += f", with {bare['Ratings'].sum():,} ratings"
            tables.append(
                bare.nlargest(LISTED, "Ratings").rename(
                    columns={"Item": "Most rated with no genre"}
                )
            )
        return Section("Genres", [f"{text}."], figures, tables)


def explore(settings: Settings) -> Analysis:
    """It describes every rating, those of a test file too."""
    folder = output_folder("explore", settings.out, settings.data)
    data = replace(settings.data, test_fraction=0, val_fraction=0)
    dataset = load_dataset(data, index_test_ids=True)
    log.info(dataset.summary())
    survey = Survey(replace(dataset, train=dataset.train + dataset.test))
    name = Path(data.path or "").name if data.name == "file" else data.name
    title = "Synthetic demo ratings" if data.name == "demo" else f"Ratings in {name}"
    sections = [
        survey.quality(),
        survey.distribution(),
        survey.activity(),
        survey.times(),
        survey.genres(),
        *feature_section(survey.dataset),
    ]
    notes = ["Made by Starcast from every rating, held-out ones included."]
    if data.name.startswith("ml-"):
        notes.append("MovieLens is the work of GroupLens Research (Harper and Konstan, 2015).")
    facts = survey.facts()
    files = save(folder, {"report.html": page(title, facts, sections, notes)})
    return Analysis(folder, files, pd.DataFrame(facts.items(), columns=["fact", "value"]))
