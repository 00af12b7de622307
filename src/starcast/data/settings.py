"""The `data.*` settings. Their defaults are in conf/data."""

import codecs
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from starcast.data.columns import plain
from starcast.data.scale import MAX_LEVELS
from starcast.data.schema import KINDS
from starcast.errors import StarcastError, require, require_at_least
from starcast.limits import MAX_CONTEXTS


@dataclass
class Columns:
    user: Any
    item: Any
    rating: Any
    time: Any
    weight: Any


@dataclass
class DataSettings:
    name: str
    path: str | None
    test_path: str | None
    items: str | None
    users: str | None
    features: dict[str, Any]
    text_model: str | None
    context: list[Any]
    url: str | None
    sha256: str | None
    split: str
    test_fraction: float
    val_fraction: float
    last_n: int
    seed: int
    scale: list[float] | None
    missing: list[Any]
    levels: list[Any]
    layout: str
    sheet: Any
    partial_tables: bool
    delimiter: str | None
    encoding: str | None
    columns: Columns

    def __post_init__(self) -> None:
        require_at_least(1, "data", last_n=self.last_n)
        require_at_least(0, "data", seed=self.seed)
        for key in ("test_fraction", "val_fraction"):
            value = getattr(self, key)
            require(0 <= value < 1, f"data.{key} must be at least 0 and below 1, not {value}")
        try:
            codecs.lookup(self.encoding or "utf_8")
        except LookupError as error:
            raise StarcastError(f"data.encoding: {error}") from error
        self.levels = [str(word).strip() for word in self.levels]
        distinct = len({word.lower() for word in self.levels})
        require(
            distinct == len(self.levels) != 1 and distinct <= MAX_LEVELS,
            f"data.levels must list 2 to {MAX_LEVELS} different words, from the lowest up",
        )
        require(self.layout in ("long", "wide"), f"data.layout must be long or wide: {self.layout}")
        sheets = self.sheet if isinstance(self.sheet, dict) else {"ratings": self.sheet}
        self.sheet = {role: str(name) for role, name in sheets.items() if name is not None}
        for name, kind in self.features.items():
            known = kind is False or kind in KINDS
            require(known, f"data.features.{name} must be false or one of {', '.join(KINDS)}")
        require(
            len(self.context) == len(set(self.context)) <= MAX_CONTEXTS,
            f"data.context takes up to {MAX_CONTEXTS} different columns",
        )
        if self.delimiter in ("tab", "\\t"):
            self.delimiter = "\t"
        require(
            self.delimiter in (None, "::") or len(str(self.delimiter).encode()) == 1,
            f"data.delimiter must be one character, 'tab' or '::', not {self.delimiter!r}",
        )

        for key in ("scale", "missing", "levels", "context", "columns.weight") * self.clicks:
            require(
                not attrgetter(key)(self),
                f"data.{key} needs ratings, but data.columns.rating=false",
            )

    @property
    def clicks(self) -> bool:
        return self.columns.rating is False

    def kind(self, column: str) -> Any:
        """What `features` says of a column: a kind, False, or None."""
        return {plain(name): kind for name, kind in self.features.items()}.get(plain(column))

    @property
    def files(self) -> list[Path]:
        """What the user gave to be read."""
        paths = (self.path, self.test_path, self.items, self.users)
        return [Path(path).expanduser() for path in paths if path]

    def require_foldable(self, folds: int) -> None:
        require(folds > 1, f"folds must be at least 2, not {folds}")
        require(
            self.split not in ("time", "last"),
            f"folds are random, so they would train on the future of data.split={self.split}",
        )
