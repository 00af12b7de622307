"""A feature: a column that describes items, users or contexts, and its cells as numbers."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from starcast.data.arrays import json_array
from starcast.data.genres import listed_names
from starcast.data.sentences import embedded
from starcast.data.times import date_seconds
from starcast.data.values import MISSING, to_numbers
from starcast.errors import StarcastError, require
from starcast.limits import MAX_TEXT, MAX_VALUES, MAX_VECTOR

KINDS = ("category", "set", "number", "date", "text", "vector")
STEPS = 32  # of a number; with no more distinct values than this, it is taken for a category
DENSE = 64  # the most values that are stored as a full table
SAMPLE = 2000
_CODES = re.compile(r"(?i:zip|code|(^|[\W_])id$)|[a-z]Id$")


class Sparse(NamedTuple):
    """The entries of a matrix, row by row."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    width: int

    def take(self, rows: np.ndarray) -> "Sparse":
        counts = np.diff(self.starts)[rows]
        starts = np.append(0, counts.cumsum())
        at = np.repeat(self.starts[rows] - starts[:-1], counts) + np.arange(starts[-1])
        return Sparse(starts, self.columns[at], self.values[at], self.width)

    def rows(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def dense(self) -> np.ndarray:
        table = np.zeros((len(self.starts) - 1, self.width), np.float32)
        table[self.rows(), self.columns] = self.values
        return table

    def transposed(self) -> "Sparse":
        order = self.columns.argsort(kind="stable")
        starts = np.append(0, np.bincount(self.columns, minlength=self.width).cumsum())
        return Sparse(starts, self.rows()[order], self.values[order], len(self.starts) - 1)


type Block = np.ndarray | Sparse


def take(block: Block, rows: np.ndarray) -> Block:
    return block.take(rows) if isinstance(block, Sparse) else block[rows]


def _key(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold()


def _present(cell: str) -> bool:
    return cell.lower() not in MISSING


def _vector(cell: str) -> list[float] | None:
    try:
        return [float(part) for part in re.split(r"[\s,;|]+", cell.strip("[]() \n"))]
    except ValueError:
        return None


def kind_of(name: str, cells: Sequence[str]) -> str:
    present = [cell for cell in cells if _present(cell)]
    some = present[:: len(present) // SAMPLE + 1]
    if not some or _CODES.search(name):
        return "category"
    if np.isnan(to_numbers(pa.array(some))).sum() <= len(some) // 200 + (len(some) > STEPS):
        return "number" if len(set(some)) > STEPS else "category"
    with suppress(StarcastError):  # day first or month first: as a category it is not misread
        if np.isnan(date_seconds(name, some)).mean() < 0.1:
            return "date"
    vectors = [_vector(cell) for cell in some[:50]]
    if all(own and len(own) == len(vectors[0] or ()) for own in vectors) and "." in some[0]:
        return "vector"
    parts = [part for cell in some for part in listed_names(cell)]
    words = np.mean([len(part.split()) for part in parts or [""]])
    marked = np.mean([bool(re.search(r"\||^[\[{]", cell)) for cell in some])
    if words > 4 and len(set(some)) * 2 > len(some) and marked < 0.5:
        return "text"
    return "set" if marked > 0.02 or len(parts) > 1.05 * len(some) else "category"


@dataclass(frozen=True)
class Feature:
    """`values` names its block's columns. `numbers` is its steps, its words' weights or its scale.

    A text with a `model` is that sentence model's vector. Other texts are bags of words.
    """

    name: str
    kind: str
    values: list[str] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    model: str | None = None

    @classmethod
    def learned(
        cls,
        name: str,
        cells: Sequence[str],
        kind: str | None,
        least: int,
        model: str | None = None,
        steps: int = STEPS,
    ) -> "Feature":
        """A value counts if at least so many cells have it."""
        blank = cls(name, kind or kind_of(name, cells))
        present = Counter(cell for cell in cells if _present(cell))
        longest = max(map(len, present), default=0)
        require(
            longest <= MAX_TEXT,
            f"column {name!r} has a cell of {longest:,} characters, over the limit of "
            f"{MAX_TEXT:,}; shorten it, or set data.features.{name}=false",
        )
        if not present:
            return blank
        if blank.kind in ("number", "date"):
            return blank._with_steps(cells, steps)
        if blank.kind == "vector":
            table = blank._vectors([*present], len(_vector(next(iter(present))) or "x"))
            scale = float(np.sqrt(np.square(table).sum(1).mean())) or 1.0
            return cls(name, "vector", [str(n + 1) for n in range(table.shape[1])], [scale])
        if blank.kind == "text" and model:
            return cls(
                name, "text", [str(n + 1) for n in range(embedded(model, [""]).shape[1])], [], model
            )
        counts, spelling = Counter[str](), dict[str, str]()
        for cell, count in present.items():
            for key, value in blank._tokens(cell).items():
                counts[key] += count
                spelling.setdefault(key, value)
        kept = sorted(key for key, count in counts.most_common(MAX_VALUES) if count >= least)
        rarity = [float(np.log(1 + present.total() / counts[key])) for key in kept]
        return cls(
            name, blank.kind, [spelling[key] for key in kept], rarity * (blank.kind == "text")
        )

    def __str__(self) -> str:
        counted = self.kind in ("category", "set") or (self.kind == "text" and not self.model)
        return f"{self.name} ({self.kind}{f', {len(self.values):,} values' * counted})"

    def encode(self, cells: Sequence[str]) -> Block:
        """A row for each cell, of about unit length. A bag of many values is `Sparse`."""
        which, distinct = pd.factorize(np.array(cells, dtype=object))
        own = [cell if _present(cell) else "" for cell in distinct]
        block: Block
        if self.kind in ("number", "date"):  # steps, so that close values share their weights
            value = self._numbers(own)[:, None]
            steps = np.where(np.isnan(value), 0, (value >= self.numbers) - 0.5)
            block = (steps * 2 / np.sqrt(len(self.numbers))).astype(np.float32)
        elif self.kind == "vector":
            block = self._vectors(own, len(self.values)) / np.float32(self.numbers[0])
        elif self.model:
            block = embedded(self.model, own)
        else:
            block = self._bags(own)
        return take(block, which)

    def places(self, cells: Sequence[str]) -> np.ndarray:
        """Which value each cell has, or between which steps it lies; -1 if none."""
        if self.kind in ("number", "date"):
            value = self._numbers(cells)
            return np.where(np.isnan(value), -1, np.searchsorted(self.numbers, value, "right"))
        return np.array([self._index.get(_key(cell), -1) for cell in cells], int)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {_key(value): n for n, value in enumerate(self.values)}

    def _tokens(self, cell: str) -> dict[str, str]:
        if self.kind == "text":  # Chinese and Japanese have no spaces, so each sign is a word
            return {
                word: word
                for word in re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]{2,}", _key(cell))
            }
        names = listed_names(cell) if self.kind == "set" else [cell]
        return {_key(name): name for name in names if _present(name)}

    def _bags(self, cells: Sequence[str]) -> Block:
        index, bags = self._index, [self._tokens(cell) for cell in cells]
        known = [[index[key] for key in bag if key in index] for bag in bags]
        starts = np.cumsum([0, *map(len, known)])
        columns = np.array([n for own in known for n in own], np.int64)
        values = np.array(self.numbers)[columns] if self.numbers else np.ones(len(columns))
        rows = np.repeat(np.arange(len(cells)), np.diff(starts))
        squares = np.bincount(rows, values**2, len(cells)) if self.numbers else [*map(len, bags)]
        values = (values / np.sqrt(squares)[rows]).astype(np.float32)
        block = Sparse(starts, columns, values, len(self.values))
        return block.dense() if block.width <= DENSE else block

    def _numbers(self, cells: Sequence[str]) -> np.ndarray:
        return (
            date_seconds(self.name, cells)
            if self.kind == "date"
            else to_numbers(pa.array(cells, pa.string()))
        )

    def _with_steps(self, cells: Sequence[str], steps: int) -> "Feature":
        value = self._numbers(cells)
        value = value[~np.isnan(value)]
        require(
            len(value),
            f"column {self.name!r} holds no {self.kind}s",
        )
        edges = np.unique(np.quantile(value, np.arange(1, steps) / steps, method="higher"))
        edges = edges[edges > value.min()].tolist()
        dated = self.kind == "date"
        names = [f"from {pd.Timestamp(e, unit='s').date() if dated else f'{e:g}'}" for e in edges]
        return Feature(self.name, self.kind, names, edges)

    def _vectors(self, cells: Sequence[str], length: int) -> np.ndarray:
        require(
            length <= MAX_VECTOR,
            f"column {self.name!r} has vectors of {length:,} numbers, over the limit of "
            f"{MAX_VECTOR:,}",
        )
        table = np.zeros((len(cells), length), np.float32)
        for n, cell in enumerate(cells):
            if cell:
                own = _vector(cell)
                if not (own and len(own) == length and np.isfinite(own).all()):
                    raise StarcastError(
                        f"column {self.name!r}: {cell[:40]!r} is not a vector of {length} numbers"
                    )
                table[n] = own
        return table


class Features(NamedTuple):
    """A block for each feature, with a row for each of a model's users, or items."""

    schema: Sequence[Feature] = ()
    blocks: Sequence[Block] = ()

    def only(self, names: Collection[str]) -> "Features":
        kept = [n for n, feature in enumerate(self.schema) if feature.name in names]
        return Features([self.schema[n] for n in kept], [self.blocks[n] for n in kept])

    def arrays(self) -> dict[str, np.ndarray]:
        """For storing."""
        found = {"schema": schema_bytes(self.schema)}
        for n, block in enumerate(self.blocks):
            parts = block[:3] if isinstance(block, Sparse) else [block]
            found |= {f"{n}.{k}": np.ascontiguousarray(part) for k, part in enumerate(parts)}
        return found

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> "Features":
        schema, blocks = schema_from(arrays["schema"]) if arrays else [], list[Block]()
        for n, feature in enumerate(schema):
            parts = [arrays[key] for k in range(3) if (key := f"{n}.{k}") in arrays]
            sparse = len(parts) > 1 and Sparse(parts[0], parts[1], parts[2], len(feature.values))
            blocks.append(sparse or parts[0])
        return cls(schema, blocks)


def schema_bytes(schema: Sequence[Feature]) -> np.ndarray:
    return json_array([asdict(own) for own in schema])


def schema_from(stored: np.ndarray) -> list[Feature]:
    return [Feature(**own) for own in json.loads(stored.tobytes())]
