"""The ratings of a run, which may lie in several files, of which each process reads some."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from starcast.data import contexts
from starcast.data.arrays import counted
from starcast.data.columns import Dialect
from starcast.data.ratings import Ratings
from starcast.data.rows import RawRows
from starcast.data.scale import Scale, implausible, infer_scale, unrated_code
from starcast.data.schema import Feature
from starcast.data.settings import DataSettings
from starcast.data.table import Table
from starcast.data.times import FIRST_DATE, NO_TIME, STRAY, time_range
from starcast.data.values import distinct_ids, level_values
from starcast.data.wide import melted
from starcast.errors import require
from starcast.limits import release_memory
from starcast.world import World

RESCALE = "; correct it, list it in data.missing=[...], or set data.scale=[low,high,step]"


def rated_rows(table: Table, settings: DataSettings, first: Dialect | None = None) -> RawRows:
    """A test file follows the `first` file's words, and may lack its weights."""
    levels, chosen = first.levels if first else settings.levels, asdict(settings.columns)
    if first and table.header and chosen["weight"] not in table.header:
        chosen["weight"] = None
    if settings.layout == "wide":
        table = melted(table, settings.missing, levels)
    return RawRows(table, True, True, chosen, settings.missing, levels, settings.context)


class _Facts(NamedTuple):
    """What every process knows of every part."""

    name: str
    columns: dict[str, int]
    named: bool
    dialect: Dialect
    distinct: tuple[np.ndarray, np.ndarray]
    times: tuple[float, float]
    unrated: int
    found: tuple[str, str]


class Parts:
    """`tables` are the consecutive parts that this process has read, of those called `name`."""

    def __init__(
        self, name: str, tables: Sequence[Table], settings: DataSettings, world: World
    ) -> None:
        self.world, self.own = world, [rated_rows(own, settings) for own in tables if len(own)]
        own = [
            _Facts(
                raw.table.name,
                raw.columns,
                raw.table.header is not None,
                raw.dialect(settings.missing),
                raw.distinct,
                time_range(np.zeros(0) if raw.time is None else raw.time),
                len(raw.unrated),
                raw.found(),
            )
            for raw in self.own
        ]
        self.facts = facts = [part for parts in world.each(own) for part in parts]
        require(any(len(part.distinct[0]) for part in facts), f"{name} holds no ratings")
        self.name = name + f" ({len(facts):,} parts)" * (len(facts) > 1)
        self.dialect, self.unrated = facts[0].dialect, sum(part.unrated for part in facts)
        self.times = min(part.times[0] for part in facts), max(part.times[1] for part in facts)
        for part in facts[1:]:
            _require_alike(facts[0], part)
        early, late = (
            min(facts, key=lambda f: abs(f.times[1])),
            max(facts, key=lambda f: f.times[1]),
        )
        require(
            not 0 <= early.times[1] < min(FIRST_DATE, late.times[0] - STRAY / 2),
            f"the times in {early.name} are far from those in {late.name}: correct them, or ignore "
            "times with data.columns.time=false",
        )

    def describe(self) -> str:
        timed = self.times if "time" in self.dialect.columns else None
        told = RawRows.described(self.name, self.facts[0].found, timed, self.unrated)
        return told + " (data.context=[...] takes any that are known before the rating)" * bool(
            self.facts[0].found[1]
        )

    def contexts(self, settings: DataSettings) -> list[Feature]:
        schema = []
        for n, column in enumerate(settings.context):
            own = {text for raw in self.own for text in raw.context[n][1].to_pylist()}  # type: ignore[index]
            name = f"column{column}" if isinstance(column, int) else column
            distinct = sorted(set().union(*self.world.each(own)))
            schema.append(contexts.learned(name, distinct, settings.kind(name)))
        return schema

    def ids(self, role: str) -> pa.Array:
        """The distinct ids that have a rating."""
        own = pa.concat_arrays([pa.array([], pa.string()), *(raw.ids(role) for raw in self.own)])
        return distinct_ids(
            pa.concat_arrays(self.world.each(own.unique() if self.own[1:] else own))
        )

    def inferred_scale(self) -> Scale:
        if len(words := level_values(self.dialect.levels)):
            return Scale(float(words[0]), float(words[-1]), len(words))
        values, counts = counted([part.distinct for part in self.facts])
        require(len(values) > 1, f"{self.name}: every rating is {values[0]:g}; set data.scale")
        scale = infer_scale(values, counts)
        held = scale.holds(values)
        code, least = unrated_code(values[held], counts[held]), implausible(scale, values)
        for raw in self.own if code is not None else ():
            problem = (
                f"is in {counts[values == code][0]:,} rows, and stands apart from the other "
                f'ratings. If it means "not rated", set data.missing=[{code:g}]; if it is a '
                "rating, state data.scale=[low,high,step]"
            )
            raw.table.refuse(raw.rating == code, raw.columns["rating"], problem)
        for raw in self.own if least is not None else ():
            problem = "looks like an id, a count or a time; set data.columns.rating, or data.scale"
            raw.table.refuse(
                raw.keep & (np.abs(raw.rating) >= least), raw.columns["rating"], problem
            )
        return scale

    def indexed(
        self, scale: Scale, user_ids: pa.Array, item_ids: pa.Array, schema: Sequence[Feature]
    ) -> tuple[Ratings, Ratings, pa.Array]:
        """This process's ratings; and as `RawRows.seen` gives them, everyone's unrated rows.

        The tables are freed on the way. Times that are all equal say nothing, and are dropped.
        """
        timed, parts, seen = self.times[0] < self.times[1], [], []
        while self.own:
            raw = self.own.pop(0)
            ratings = raw.require_on(scale, RESCALE).indexed(user_ids, item_ids, schema)
            if timed and raw.time is not None and np.isnan(raw.time.max()):
                raw.table.refuse(raw.keep & np.isnan(raw.time), raw.columns["time"], NO_TIME)
            parts.append(ratings if timed else replace(ratings, time=None))
            seen.append(raw.seen(user_ids, item_ids))
            del raw
            release_memory()
        rows, strangers = zip(*(part for own in self.world.each(seen) for part in own), strict=True)
        [empty, *_] = [own for some in self.world.each([own[:0] for own in parts]) for own in some]
        ratings = Ratings.joining(parts or [empty])
        return ratings, Ratings.joining(rows), pa.concat_arrays(strangers)


def _require_alike(first: _Facts, other: _Facts) -> None:
    """Parts with headers may order their columns freely; without, they must agree."""
    named = first.named and other.named
    same = first.dialect.levels == other.dialect.levels
    require(same, f"{first.name} and {other.name} have different levels; set data.levels")
    require(
        first.columns.keys() == other.columns.keys() if named else first.columns == other.columns,
        f"the parts have different columns: {first.name} has {first.found[0]}, and {other.name} "
        f"has {other.found[0]}",
    )
