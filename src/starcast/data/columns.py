"""Which column holds what: common names, and how a header is told from data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from starcast.errors import StarcastError, require

_USERS = "user customer reviewer member reader viewer account person"
_ITEMS = "item movie film product book show anime game business track song joke"
_RATINGS = "yourrating myrating userrating rating ratings stars score overall bookrating"


def _id_names(stems: str) -> list[str]:
    return [stem + suffix for suffix in ("id", "") for stem in stems.split()]


# Earlier names win where a file has several for one role.
NAMES = {
    "user": [*_id_names(_USERS), "uid", "username"],
    "item": [*_id_names(_ITEMS), "iid", "asin", "parentasin", "isbn", "sku"],
    "rating": [*_RATINGS.split(), "rate", "value"],
    "time": [
        "timestamp",
        "time",
        "datetime",
        "date",
        "ts",
        "ratedat",
        "daterated",
        "unixreviewtime",
    ],
    "title": ["title", "movietitle", "booktitle", "name"],
    "year": ["year", "releaseyear", "releasedate", "yearofpublication"],
    "genres": ["genres", "genre", "categories", "category"],
    "id": ["id"],
}
ROLES = ("user", "item", "rating", "time")
type Choice = str | int | bool | None  # a column's name, or its number from 1
_KNOWN = {name for names in NAMES.values() for name in names}
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """A header holds no number, and either a known name or text above a column of numbers."""
    if any(NUMBER.fullmatch(cell) for cell in row):
        return False
    if any(plain(cell) in _KNOWN for cell in row):
        return True
    return any(
        name and all(NUMBER.fullmatch(cell) for cell in cells)
        for name, cells in zip(row, zip(*below, strict=True), strict=False)
    )


def find(header: Sequence[str], role: str) -> int | None:
    """The column with the most usual name for a role, if there is one."""
    names = [plain(name) for name in header]
    return next((names.index(name) for name in NAMES[role] if name in names), None)


def locate(
    name: str,
    header: Sequence[str] | None,
    width: int,
    required: Sequence[str],
    chosen: Mapping[str, Choice],
) -> tuple[dict[str, int], set[str]]:
    """Columns of a ratings file by role: as chosen, else by name, else by position.

    Also the roles that position alone decided. A choice of False leaves the role out.
    """
    named, guessed = {role: find(header or [], role) for role in ROLES}, set()
    if all(column is None for column in named.values()) and (header is None or width == 3):
        named, guessed = dict(zip(ROLES, range(width), strict=False)), set(ROLES)
    picked = {r: _chosen(name, header, width, r, c) for r, c in chosen.items() if c}
    found = {
        role: column
        for role, column in named.items()
        if column is not None and column not in picked.values() and chosen.get(role) is not False
    } | picked

    missing = [role for role in required if role not in found]
    spare = [column for column in range(width) if column not in found.values()]
    if len(missing) == len(spare) == 1 and not (header and is_unnamed(header[spare[0]])):
        guessed.add(missing[0])
        found[missing.pop()] = spare[0]
    if missing:
        raise StarcastError(
            f"{name}: no {missing[0]} column among {listed(header or range(1, width + 1))}; "
            f"name it {missing[0]!r} or, when training, set data.columns.{missing[0]}"
        )
    return found, guessed & found.keys() - picked.keys()


@dataclass(frozen=True)
class Dialect:
    """How a model's ratings file was written: its columns, its codes for no rating, its words."""

    columns: dict[str, str | int] = field(default_factory=dict)
    width: int = 0
    missing: list[float | str] = field(default_factory=list)
    levels: list[str] = field(default_factory=list)

    def choices(self, header: Sequence[str] | None, width: int) -> dict[str, Choice]:
        """The columns of a later file that have the same names, or the same unusual places."""
        if header is not None:
            names = {plain(name) for name in header}
            own = self.columns.items()
            return {role: c for role, c in own if isinstance(c, str) and plain(c) in names - {""}}
        usual = all(c in (ROLES.index(r) + 1, str(c)) for r, c in self.columns.items())
        return {} if usual or width != self.width else dict(self.columns)


def is_unnamed(name: str) -> bool:
    """What pandas and R call the row numbers that they save."""
    return bool(re.fullmatch(r"(unnamed\d+|index|rownames?|indexlevel\d)?", plain(name)))


def listed(names: Sequence[object], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(repr(name) for name in names[:most]) + more


def _chosen(name: str, header: Sequence[str] | None, width: int, role: str, key: str | int) -> int:
    options = range(1, width + 1) if isinstance(key, int) else [plain(h) for h in header or []]
    wanted = key if isinstance(key, int) else plain(key)
    if header and key in header:
        return header.index(str(key))
    setting = "data.context" if role.startswith("context") else f"data.columns.{role}"
    require(wanted in options, f"{setting}: {name} has no column {key!r}")
    return list(options).index(wanted)
