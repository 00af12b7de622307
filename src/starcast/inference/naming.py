"""Which items a table or a list means, when it names them by id, by title, or by both."""

import logging
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.catalogue import Catalogue
from starcast.data.columns import find
from starcast.data.features import year_in
from starcast.data.joining import named_columns
from starcast.data.table import Table
from starcast.data.values import index_of
from starcast.errors import StarcastError, require

log = logging.getLogger("starcast")
MOSTLY = 0.8
COMPARED = 200  # rows whose id and title are checked against each other


class Named(NamedTuple):
    """Each row's item index, and what the row called it: "" if it is empty."""

    item: np.ndarray
    label: pa.Array

    def unmatched(self, catalogue: Catalogue, source: str) -> list[str]:
        """Refuses a source in which nothing matches."""
        known = self.item < len(catalogue.items)
        labels = [label for label in pc.unique(self.label.filter(~known)).to_pylist() if label]
        if labels and not known.any():
            own = catalogue.items.slice(0, 1).to_pylist()[0]
            titled = f", titled {own['title']!r}" * bool(own["title"])
            raise StarcastError(
                f"the model knows no item in {source}, such as {labels[0]!r}; "
                f"its own look like {own['id']!r}{titled}"
            )
        return labels


def by_name(names: pa.Array, catalogue: Catalogue) -> np.ndarray:
    """The indices of ids, or of titles. Among titles, "300" is a title; among ids, an id."""
    index, unknown = index_of(names, catalogue.ids[1]).copy(), len(catalogue.items)
    numeric = pc.match_substring_regex(names, r"^[\d.]*$").to_numpy(zero_copy_only=False)
    if not catalogue.titled or not ((index == unknown) & ~numeric).any():
        return index
    ids, rows = index < unknown, np.flatnonzero((index == unknown) & ~numeric)
    index[rows] = _by_title(names.take(rows).to_pylist(), None, catalogue).item
    titles = np.count_nonzero(index[rows] < unknown)
    if titles * MOSTLY <= ids.sum() * (1 - MOSTLY):
        return index
    rest = np.flatnonzero(ids | numeric)
    titled = _by_title(names.take(rest).to_pylist(), None, catalogue).item
    if len(rows) >= MOSTLY * (len(rows) + ids.sum()):
        index[rest] = titled
        return index
    for name, own, other in zip(names.take(rest).to_pylist(), index[rest], titled, strict=True):
        require(
            own == other or unknown in (own, other),
            f"{name!r} is the id of one item and the title of another, in a list that has both "
            "kinds; head the list item or title, or add the year to the title",
        )
    index[rest] = np.minimum(index[rest], titled)
    return index


def _by_title(titles: list[str], years: list[str] | None, catalogue: Catalogue) -> Named:
    found: dict[tuple[str, str], tuple[int, str]] = {}
    keys = list(zip(titles, years or [""] * len(titles), strict=True))
    for title, cell in set(keys):
        rows = catalogue.titles.match(title, year := year_in(cell))
        label = title + f" ({year})" * bool(year) + " [several match; give the year]" * bool(rows)
        found[title, cell] = rows[0] if len(rows) == 1 else len(catalogue.items), title and label
    index = np.array([found[key][0] for key in keys], np.int32)
    return Named(index, pa.array([found[key][1] for key in keys], pa.string()))


def item_column(table: Table, catalogue: Catalogue) -> int | None:
    """The column that a header gives as the items' ids."""
    return next(iter(named_columns(table, "item", catalogue.dialect.columns.get("item"))), None)


def named_items(table: Table, column: int | None, catalogue: Catalogue) -> Named:
    """From a `column` of ids, from the header's title and year, or from whichever is right."""
    title, year = (find(table.header or [], role) for role in ("title", "year"))
    if column is not None:
        codes, names = table.text(column)
        named = Named(by_name(names, catalogue)[codes], names.take(codes))
        if title in (None, column) or not catalogue.titled:
            return named
    require(
        title is not None,
        f"{table.name} has no column of items among {table.header}; name it item or title",
    )
    assert title is not None
    titles, years = table.cells(title), None if year is None else table.cells(year)
    if column is None:
        return _by_title(titles, years, catalogue)

    own = catalogue.items["title"].to_pylist()
    both = [n for n, i in enumerate(named.item) if i < len(own) and own[i] and titles[n]]
    both = both[:: len(both) // COMPARED + 1]
    agreeing = sum(catalogue.titles.fits(titles[n], named.item[n]) for n in both)
    if 2 * agreeing > len(both) or (not both and (named.item < len(own)).any()):
        return named
    by_title = _by_title(titles, years, catalogue)
    if both:
        n = next(n for n in both if not catalogue.titles.fits(titles[n], named.item[n]))
        clash = (
            f"{table.name}: its ids and titles disagree. Item {named.label[n].as_py()!r} is "
            f"{own[named.item[n]]!r} in the model, not {titles[n]!r}"
        )
        require((by_title.item < len(own)).any(), f"{clash}; delete the column that is wrong")
        log.warning(f"{clash}, so the items were matched by title")
    return by_title


def one_item(name: str, catalogue: Catalogue) -> int:
    """An item that has to be there. An id wins over a title."""
    index = int(by_name(pa.array([name]), catalogue)[0])
    if index == len(catalogue.items):
        rows = catalogue.titles.match(name) or catalogue.titles.resembling(name)
        close = catalogue.items.take(pa.array(rows[:5], pa.int64())).to_pylist()
        options = " or ".join(f"{row['title']!r} (id {row['id']})" for row in close)
        require(not close, f"{name!r} names no single item; did you mean {options}?")
        raise StarcastError(
            f"there is no item {name!r}; ids look like {catalogue.ids[1][0].as_py()!r}"
        )
    titles = catalogue.items["title"]
    alike = pc.or_(pc.equal(titles, name), pc.starts_with(titles, f"{name} ("))
    for other in set(pc.indices_nonzero(alike).to_pylist()) - {index}:
        if index_of(pa.array([name]), catalogue.ids[1])[0] == index:
            log.warning(
                f"{name!r} was taken as the id of {titles[index].as_py()!r}; "
                f"{titles[other].as_py()!r} has the id {catalogue.ids[1][other].as_py()!r}"
            )
    return index
