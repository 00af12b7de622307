"""From `data.*` settings to a split, indexed data set."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa

from starcast.data import demo, movielens, splits
from starcast.data.columns import Dialect
from starcast.data.dataset import Dataset
from starcast.data.features import item_features, user_features
from starcast.data.joining import Joined, join
from starcast.data.ratings import Ratings
from starcast.data.reading import Source, table_of
from starcast.data.rows import RawRows
from starcast.data.scale import Scale, implausible, infer_scale, stated_scale, unrated_code
from starcast.data.settings import DataSettings
from starcast.data.table import Table
from starcast.data.times import NO_TIME
from starcast.data.values import distinct_ids
from starcast.errors import require

_RESCALE = "; correct it, list it in data.missing=[...], or set data.scale=[low,high,step]"


def load_dataset(settings: DataSettings, index_test_ids: bool = False) -> Dataset:
    """Read, check, index and split the data that `settings` names."""
    return build_dataset(read_tables(settings), settings, index_test_ids)


def read_tables(settings: DataSettings) -> dict[str, Table]:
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
    dialect = raw.dialect(settings.missing)
    (user_ids, user_table), (item_ids, item_table) = (
        _vocabulary(sources, role, tables.get(f"{role}s"), dialect, settings)
        for role in ("user", "item")
    )
    ratings = _with_useful_times(raw, raw.require_on(scale, _RESCALE).indexed(user_ids, item_ids))
    seen, strangers = raw.seen(user_ids, item_ids)
    notes, unrated, count = [raw.describe()], len(raw.unrated), len(ratings)
    del raw, sources
    pa.default_memory_pool().release_unused()

    ratings = ratings.latest()
    repeated = count - len(ratings)
    if repeated:
        notes.append(f"Dropped {repeated:,} earlier ratings of pairs rated again")

    rng = np.random.default_rng(settings.seed)
    if raw_test:
        test = raw_test.require_on(scale, _RESCALE).indexed(user_ids, item_ids)
        raw_test.require_a_known_id(test, user_ids, item_ids)
        raw_test.require_in_order(user_ids, item_ids, scale)
        if test.time is not None and not (test.time > 0).any():
            test = replace(test, time=None)
        also_seen, others = raw_test.seen(user_ids, item_ids)
        unknown = raw_test.as_given("user").filter(test.user == len(user_ids))
        seen, strangers = seen + also_seen, pa.concat_arrays([unknown, strangers, others])
        notes.append(raw_test.describe())
        unrated += len(raw_test.unrated)
        if (shared := ratings.among(test)).any():
            ratings, repeated = ratings[~shared], repeated + int(shared.sum())
            notes.append(f"Left out of training {shared.sum():,} pairs that the test file holds")
            require(len(ratings), f"every training pair is also in {raw_test.table.name}")
    else:
        ratings, test = _split(ratings, settings.test_fraction, settings, rng)
    train, val = _split(ratings, settings.val_fraction, settings, rng)

    items, item_notes = item_features(item_table, item_ids)
    users, user_notes = user_features(user_table, user_ids)
    return Dataset(
        train,
        val,
        test,
        scale,
        user_ids,
        item_ids,
        users,
        items,
        seen,
        strangers,
        unrated,
        repeated,
        dialect,
        (*notes, *item_notes, *user_notes),
    )


def _rated_rows(table: Table, settings: DataSettings) -> RawRows:
    raw = RawRows(table, rated=True, chosen=asdict(settings.columns), missing=settings.missing)
    require(raw.keep.any(), f"{table.name} holds no ratings")
    return raw


def _inferred_scale(raw: RawRows) -> Scale:
    (values, counts), column = raw.distinct, raw.columns["rating"]
    require(len(values) > 1, f"{raw.table.name}: every rating is {values[0]:g}; set data.scale")
    scale = infer_scale(values, counts)
    held = scale.holds(values)
    if (code := unrated_code(values[held], counts[held])) is not None:
        problem = (
            f"is in {counts[values == code][0]:,} rows, and stands apart from the other ratings. "
            f'If it means "not rated", set data.missing=[{code:g}]; if it is a rating, state '
            "data.scale=[low,high,step]"
        )
        raw.table.refuse(raw.rating == code, column, problem)
    if (least := implausible(scale, values)) is not None:
        problem = "looks like an id, a count or a time; set data.columns.rating, or data.scale"
        raw.table.refuse(raw.keep & (np.abs(raw.rating) >= least), column, problem)
    return scale


def _vocabulary(
    sources: list[RawRows], role: str, table: Table | None, dialect: Dialect, settings: DataSettings
) -> tuple[pa.Array, Joined | None]:
    """The sorted ids that have a rating or a row in the side table, and that table."""
    ids = distinct_ids(pa.concat_arrays([raw.ids(role) for raw in sources]))
    if table is None:
        return ids.sort(), None
    joined = join(table, role, dialect.columns[role], ids, settings.partial_tables)
    return distinct_ids(pa.concat_arrays([ids, joined.ids])).sort(), joined


def _with_useful_times(raw: RawRows, ratings: Ratings) -> Ratings:
    """Times that are all missing or all equal say nothing, and are dropped."""
    if raw.time is None or ratings.time is None:
        return ratings
    if not np.fmax.reduce(ratings.time) > np.fmin.reduce(ratings.time):
        return replace(ratings, time=None)
    raw.table.refuse(raw.keep & np.isnan(raw.time), raw.columns["time"], NO_TIME)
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
