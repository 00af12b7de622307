"""From `data.*` settings to a split, indexed data set."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from starcast.data import demo, movielens, splits
from starcast.data.columns import plain
from starcast.data.dataset import Dataset
from starcast.data.features import NAMED, cells_of, item_features, user_features
from starcast.data.joining import Joined, join
from starcast.data.parts import RESCALE, Parts, rated_rows
from starcast.data.ratings import Ratings
from starcast.data.reading import File, Source, parts_of, table_of
from starcast.data.rows import RawRows
from starcast.data.scale import CLICKS, stated_scale
from starcast.data.schema import Feature
from starcast.data.settings import DataSettings
from starcast.data.table import Table
from starcast.data.values import distinct_ids
from starcast.data.wide import labelled
from starcast.errors import require
from starcast.threads import pooled
from starcast.world import World

# By role: "ratings", "test", "items" or "users".
type Sources = Mapping[str, Source | File | Table | None]


def load_dataset(
    settings: DataSettings, index_test_ids: bool = False, world: World = World()
) -> Dataset:
    """Read, check, index and split the data that `settings` names."""
    with pooled(pa.cpu_count()):
        return build_dataset(named_sources(settings), settings, index_test_ids, world)


def named_sources(settings: DataSettings) -> Sources:
    paths = {"test": settings.test_path, "items": settings.items, "users": settings.users}
    sources: Sources
    if settings.name == "file":
        require(settings.path, "data=file needs data.path, the file of ratings")
        sources = {"ratings": settings.path}
    elif settings.name == "demo":
        require(not settings.path, "data.path needs data=file, or a MovieLens name like data=ml-1m")
        sources = demo.generate()
    else:
        sources = movielens.read(settings)
    return {**sources, **{role: path for role, path in paths.items() if path}}


def _table(role: str, source: Source | File | Table, settings: DataSettings) -> Table:
    rated, wide = role in ("ratings", "test"), settings.layout == "wide"
    if isinstance(source, Table):
        return source
    shape = (3 - (wide or settings.clicks), settings.delimiter) if rated else (2, None)
    source = labelled(source) if rated and wide else source
    return table_of(source, *shape, settings.encoding, settings.sheet.get(role))


def _read_parts(sources: Sources, settings: DataSettings, world: World) -> Parts:
    """The tables of the other roles may lie in the same folder."""
    source, files = sources["ratings"], parts_of(sources["ratings"])  # type: ignore[arg-type]
    if files[0] is not source:
        others = (own for own in sources.values() if isinstance(own, str | Path) and own != source)
        taken = {Path(file).expanduser().resolve() for own in others for file in parts_of(own)}
        files = [file for file in files if file.resolve() not in taken]
    tables = [_table("ratings", file, settings) for file in files[world.share(len(files))]]
    name = source if isinstance(source, str | File) or not tables else tables[0].name
    return Parts(str(name), tables, settings, world)


def build_dataset(
    sources: Sources, settings: DataSettings, index_test_ids: bool = False, world: World = World()
) -> Dataset:
    """Index and split the "ratings". The result does not depend on the number of processes.

    Ids found only in the test table stay unknown, unless its rows will be trained on in the end.
    """
    tables = {
        role: _table(role, source, settings)
        for role, source in sources.items()
        if source is not None and role != "ratings"
    }
    parts, raw_test = _read_parts(sources, settings, world), None
    if "test" in tables:
        raw_test = rated_rows(tables["test"], settings, parts.dialect)
        require(raw_test.keep.any(), f"{raw_test.table.name} holds no ratings")
    require(not (settings.scale and parts.dialect.levels), "ratings in words take no data.scale")
    for role in settings.sheet:
        require(
            sources.get(role) is not None, f"data.sheet names a sheet for {role}, which has no file"
        )
    stated = stated_scale(settings.scale) if settings.scale else None
    scale = CLICKS if settings.clicks else stated or parts.inferred_scale()
    (user_ids, user_table), (item_ids, item_table) = (
        _vocabulary(
            parts, raw_test if index_test_ids else None, role, tables.get(f"{role}s"), settings
        )
        for role in ("user", "item")
    )
    contexts = parts.contexts(settings)
    ratings, seen, strangers = parts.indexed(scale, user_ids, item_ids, contexts)
    notes, unrated = [parts.describe()], parts.unrated

    test, unlisted = ratings[:0], item_ids[:0]
    if raw_test:
        test = raw_test.require_on(scale, RESCALE).indexed(user_ids, item_ids, contexts)
        raw_test.require_a_known_id(test, user_ids, item_ids)
        raw_test.require_in_order(user_ids, item_ids, scale)
        if test.time is not None and not (test.time > 0).any():
            test = replace(test, time=None)
        also_seen, others = raw_test.seen(user_ids, item_ids)
        unknown, unlisted = (
            raw_test.unknown("user", test, user_ids),
            raw_test.unknown("item", test, item_ids),
        )
        seen, strangers = seen + also_seen, pa.concat_arrays([unknown, strangers, others])
        unrated += len(raw_test.unrated)

    ratings, earlier, shared = _distinct(ratings, test, world)
    notes += [f"Dropped {earlier:,} earlier ratings of pairs rated again"] * bool(earlier)
    rng = np.random.default_rng(settings.seed)
    if raw_test:
        notes.append(raw_test.describe())
        notes += [f"Left out of training {shared:,} pairs that the test file holds"] * bool(shared)
        left = world.span(len(ratings))[1]
        require(left, f"every training pair is also in {raw_test.table.name}")
    else:
        ratings, test = _split(ratings, settings.test_fraction, settings, rng, world)
    train, val = _split(ratings, settings.val_fraction, settings, rng, world)
    del ratings
    train = train.map(world.reshared)

    items, item_note = item_features(
        cells_of("item", item_table, item_ids), len(item_ids) + 1, settings
    )
    users, user_note = user_features(cells_of("user", user_table, user_ids), settings)
    _require_used(settings, [*items.columns.schema, *users.columns.schema, *contexts], tables)
    notes += [f"Contexts: {', '.join(map(str, contexts))}"] * bool(contexts)
    notes += [f"{t.note}; {n}" for t, n in ((item_table, item_note), (user_table, user_note)) if t]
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
        earlier + shared,
        parts.dialect,
        tuple(notes),
        world,
        contexts,
        unlisted,
    )


def _distinct(ratings: Ratings, test: Ratings, world: World) -> tuple[Ratings, int, int]:
    """Without the earlier ratings of a pair, or pairs that are tested; and how many those were."""
    some = ratings[rows := ratings.suspects(test, world)]
    earlier = some.superseded(world)
    shared = some.among(test) & ~earlier
    counts = (sum(world.each(int(own.sum()))) for own in (earlier, shared))
    return ratings.without(rows[earlier | shared], in_place=True), next(counts), next(counts)


def _require_used(settings: DataSettings, schema: list[Feature], tables: dict[str, Table]) -> None:
    known = {"title", *NAMED, *(plain(own.name) for own in schema)}
    for table in (tables[role] for role in ("items", "users") if role in tables):
        known |= {
            *map(plain, table.header or (f"column{n + 1}" for n in range(len(table.columns))))
        }
    for name in settings.features:
        require(plain(name) in known, f"data.features.{name}: no table of items or users has it")
    texts = any(own.model for own in schema)
    require(texts or not settings.text_model, "data.text_model is set, but no column is text")


def _vocabulary(
    parts: Parts, test: RawRows | None, role: str, table: Table | None, settings: DataSettings
) -> tuple[pa.Array, Joined | None]:
    """The sorted ids that have a rating or a row in the side table, and that table."""
    ids = parts.ids(role)
    ids = distinct_ids(pa.concat_arrays([ids, test.ids(role)])) if test else ids
    if table is None:
        return ids.sort(), None
    joined = join(table, role, parts.dialect.columns[role], ids, settings.partial_tables)
    return distinct_ids(pa.concat_arrays([ids, joined.ids])).sort(), joined


def _split(
    ratings: Ratings,
    fraction: float,
    settings: DataSettings,
    rng: np.random.Generator,
    world: World,
) -> tuple[Ratings, Ratings]:
    published = settings.name == "ml-100k" and settings.split in movielens.PUBLISHED_SPLITS
    require(
        published or settings.split in ("random", "time", "last"),
        f"data.split must be random, time, last or (for ml-100k) u1..u5, ua, ub: {settings.split}",
    )
    if fraction == 0:
        return ratings, ratings[:0].map(np.copy)
    if settings.split == "time":
        held = splits.by_time(ratings, fraction, world)
    elif settings.split == "last":
        held = splits.last_per_user(ratings, settings.last_n, rng, world)
    else:
        held = splits.at_random(ratings, fraction, rng, world)
    part = ratings[held].map(world.joined)
    return ratings.where(np.logical_not(held, out=held), in_place=True), part
