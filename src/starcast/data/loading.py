"""From `data.*` settings to a split, indexed data set."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data import demo, movielens, splits
from starcast.data.features import id_column, item_features, user_features
from starcast.data.ratings import Dataset, Ratings
from starcast.data.reading import Source, table_of
from starcast.data.rows import RawRows
from starcast.data.scale import Scale, implausible, infer_scale, stated_scale
from starcast.data.settings import DataSettings
from starcast.data.table import Table
from starcast.errors import require

_RESCALE = "; correct it or set data.scale=[low,high,step]"


def load_dataset(settings: DataSettings, index_test_ids: bool = False) -> Dataset:
    """Read, check, index and split the data that `settings` names."""
    return build_dataset(_read_tables(settings), settings, index_test_ids)


def _read_tables(settings: DataSettings) -> dict[str, Table]:
    paths = {"test": settings.test_path, "items": settings.items, "users": settings.users}
    if settings.name == "file":
        require(settings.path, "data=file needs data.path, the file of ratings")
        tables, paths = {}, {"ratings": settings.path} | paths
    elif settings.name == "demo":
        require(not settings.path, "data.path needs data=file, or a MovieLens name like data=ml-1m")
        tables = demo.generate()
    else:
        tables = movielens.read(settings)
    return tables | read_sources({role: path or None for role, path in paths.items()}, settings)


def read_sources(sources: Mapping[str, Source | None], settings: DataSettings) -> dict[str, Table]:
    """Tables by role: "ratings", "test", "items" or "users"."""
    shapes = dict.fromkeys(("ratings", "test"), (3, settings.delimiter))
    return {
        role: table_of(source, *shapes.get(role, (2, None)), settings.encoding)
        for role, source in sources.items()
        if source is not None
    }


def build_dataset(
    tables: dict[str, Table], settings: DataSettings, index_test_ids: bool = False
) -> Dataset:
    """Index and split the table "ratings", with optional "test", "items" and "users".

    Ids found only in the test table stay unknown, unless its rows will be trained on in the end.
    The ratings table is taken out of `tables`, so that its memory can be freed.
    """
    raw = _rated_rows(tables.pop("ratings"), settings)
    raw_test = _rated_rows(tables["test"], settings) if "test" in tables else None
    sources = [raw, raw_test] if raw_test and index_test_ids else [raw]
    scale = stated_scale(settings.scale) if settings.scale else _inferred_scale(raw)
    user_ids = _vocabulary(sources, "user", tables.get("users"))
    item_ids = _vocabulary(sources, "item", tables.get("items"))
    ratings = _with_useful_times(raw, raw.require_on(scale, _RESCALE).indexed(user_ids, item_ids))
    notes, unrated, count = [raw.describe()], raw.unrated, len(ratings)
    del raw, sources
    pa.default_memory_pool().release_unused()

    ratings = ratings.latest()
    repeated = count - len(ratings)
    if repeated:
        notes.append(f"Dropped {repeated:,} earlier ratings of pairs rated again")

    rng = np.random.default_rng(settings.seed)
    strangers = user_ids[:0]
    if raw_test:
        test = raw_test.require_on(scale, _RESCALE).indexed(user_ids, item_ids)
        raw_test.require_a_known_id(test, user_ids, item_ids)
        strangers = raw_test.as_given("user").filter(test.user == len(user_ids))
        notes.append(raw_test.describe())
        unrated += raw_test.unrated
        if (shared := ratings.among(test)).any():
            ratings, repeated = ratings[~shared], repeated + int(shared.sum())
            notes.append(f"Left out of training {shared.sum():,} pairs that the test file holds")
            require(len(ratings), f"every training pair is also in {raw_test.table.name}")
    else:
        ratings, test = _split(ratings, settings.test_fraction, settings, rng)
    train, val = _split(ratings, settings.val_fraction, settings, rng)

    users = user_features(tables.get("users"), user_ids)
    items = item_features(tables.get("items"), item_ids)
    if "items" in tables:
        found = f"{sum(map(bool, items.titles)):,} titles, {len(items.years)} years"
        notes.append(f"Read {tables['items'].name}: {found}, {len(items.genre_names)} genres")
    if "users" in tables:
        notes.append(f"Read {tables['users'].name}: {len(users.blocks)} attributes")
    return Dataset(
        train,
        val,
        test,
        scale,
        user_ids,
        item_ids,
        users,
        items,
        strangers,
        unrated,
        repeated,
        tuple(notes),
    )


def _rated_rows(table: Table, settings: DataSettings) -> RawRows:
    raw = RawRows(table, rated=True, chosen=asdict(settings.columns))
    require(raw.keep.any(), f"{table.name} holds no ratings")
    return raw


def _inferred_scale(raw: RawRows) -> Scale:
    values, counts = raw.distinct
    require(len(values) > 1, f"{raw.table.name}: every rating is {values[0]:g}; set data.scale")
    scale = infer_scale(values, counts)
    if (least := implausible(scale, values)) is not None:
        problem = "looks like an id, a count or a time; set data.columns.rating, or data.scale"
        raw.table.refuse(raw.keep & (np.abs(raw.rating) >= least), raw.columns["rating"], problem)
    return scale


def _vocabulary(sources: list[RawRows], role: str, table: Table | None) -> pa.Array:
    """The sorted ids that have a rating or a row in the side table."""
    ids = pa.concat_arrays([raw.ids(role) for raw in sources])
    if table is not None:
        listed = table.text(id_column(table, role))[1]
        listed = listed.filter(pc.not_equal(listed, ""))
        require(
            pc.any(pc.is_in(listed, ids)).as_py(),
            f"no id in {table.name} (such as {listed[:1].to_pylist()}) is among the {role}s of "
            f"{sources[0].table.name} (such as {ids[:1].to_pylist()})",
        )
        ids = pa.concat_arrays([ids, listed])
    return pc.unique(ids).sort()


def _with_useful_times(raw: RawRows, ratings: Ratings) -> Ratings:
    """Times that are all missing or all equal say nothing, and are dropped."""
    if raw.time is None or ratings.time is None:
        return ratings
    if not np.fmax.reduce(ratings.time) > np.fmin.reduce(ratings.time):
        return replace(ratings, time=None)
    problem = "is not a time (data.columns.time=false ignores them)"
    raw.table.refuse(raw.keep & np.isnan(raw.time), raw.columns["time"], problem)
    return ratings


def _split(
    ratings: Ratings, fraction: float, settings: DataSettings, rng: np.random.Generator
) -> tuple[Ratings, Ratings]:
    published = settings.name == "ml-100k" and settings.split in movielens.PUBLISHED_SPLITS
    require(
        published or settings.split in ("random", "time", "last"),
        f"data.split must be random, time, last or (for ml-100k) u1..u5, ua, ub: {settings.split}",
    )
    if fraction == 0:
        return ratings, ratings[:0]
    if settings.split == "time":
        held = splits.by_time(ratings, fraction)
    elif settings.split == "last":
        held = splits.last_per_user(ratings, settings.last_n, rng)
    else:
        held = splits.at_random(ratings, fraction, rng)
    return ratings[~held], ratings[held]
