"""The columns of a file or DataFrame, with the line each row came from."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.coded import Coded
from starcast.data.columns import NUMBER, listed
from starcast.errors import StarcastError, require
from starcast.limits import MAX_COLUMNS


@dataclass(frozen=True)
class Table:
    """Columns of one source. `first_line` is None where rows are not lines of text.

    `orders` has the values, in order, of each column that is an ordered category.
    """

    name: str
    columns: list[pa.ChunkedArray]
    header: list[str] | None
    first_line: int | None = None
    orders: dict[int, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns[0])

    def part(self, *spans: slice) -> "Table":
        """Some of the rows, to judge the columns by."""
        columns = [
            pa.chunked_array([_plain(cells[span]).combine_chunks() for span in spans])
            for cells in self.columns
        ]
        return replace(self, columns=columns, first_line=None)

    def label(self, column: int) -> str:
        """A column's name or number, for a message."""
        return repr(self.header[column]) if self.header else f"column {column + 1}"

    def unused(self, used: Collection[int | None]) -> str:
        """The end of a note on how the table was read."""
        left = [n for n in range(len(self.columns)) if n not in used]
        names = [self.header[n] if self.header else n + 1 for n in left]
        return f"; left unused column{'s' * (len(left) > 1)} {listed(names)}" * bool(left)

    def coded(self, column: int) -> Coded:
        """Its values are trimmed text. A missing cell is ""."""
        cells = self.columns[column]
        try:
            return replace(own := Coded.of(cells), values=_as_text(own.values))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise StarcastError(f"{self.name}: column {column + 1} holds {cells.type}") from error

    def text(self, column: int) -> tuple[np.ndarray, pa.Array]:
        """Each row's code, and the text of each code."""
        return (own := self.coded(column)).codes, own.values

    def cells(self, column: int) -> list[str]:
        """The trimmed text of every row."""
        codes, values = self.text(column)
        return values.take(codes).to_pylist()

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        if self.first_line is None:
            return f"{self.name}, row {row + 1}"
        quoted = sum(_newlines(column[:row]) for column in self.columns)
        return f"{self.name}, line {self.first_line + row + quoted}"

    def require_closed_quotes(self, delimiter: str) -> None:
        """A quote that is never closed swallows the rows after it into one cell."""

        def is_row(line: str) -> bool:
            cells = [cell.strip() for cell in line.split(delimiter)]
            return len(cells) == len(self.columns) and any(map(NUMBER.fullmatch, cells))

        for number, column in enumerate(self.columns):
            texts = (getattr(chunk, "dictionary", chunk) for chunk in column.chunks)
            if any(len(text) and b"\n" in text.buffers()[2].to_pybytes() for text in texts):
                cells = column.cast(pa.string())
                found = pc.match_substring_regex(cells, r"\n[^\n]*\d[^\n]*\n").to_numpy().copy()
                found[found] = [
                    all(is_row(line) for line in cell.split("\n")[1:-1] if line.strip())
                    for cell in cells.filter(found).to_pylist()
                ]
                self.refuse(found, number, "opens a quote that takes in the rows below it")

    def refuse(self, bad: np.ndarray, column: int, problem: str) -> None:
        """Raise for the first row where `bad` holds, if any."""
        if bad.any():
            row = int(bad.argmax())
            cell = self.columns[column][row].as_py()
            cell = cell[:60] if isinstance(cell, str) else cell
            raise StarcastError(f"{self.place(row)}: {cell!r} {problem}")


def _newlines(cells: pa.ChunkedArray) -> int:
    counts = (pc.sum(pc.count_substring(chunk.cast(pa.string()), "\n")) for chunk in cells.chunks)
    return sum(count.as_py() or 0 for count in counts)


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        integers = pc.if_else(whole, values, 0).cast(pa.int64()).cast(pa.string())
        values = pc.if_else(whole, integers, values.cast(pa.string()))
    return pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A categorical column as its values, since it may list categories that no row has."""
    if pa.types.is_dictionary(cells.type):
        chunks = [_unviewed(own.dictionary).take(own.indices) for own in cells.chunks]
        return pa.chunked_array(chunks, None if chunks else pa.string())
    return _unviewed(cells)


def _unviewed(cells: pa.Array) -> pa.Array:
    """Polars has a kind of text of its own, which few of Arrow's functions take."""
    return cells.cast(pa.string()) if cells.type == pa.string_view() else cells


def from_arrow(name: str, table: pa.Table) -> Table:
    """Wrap typed columns, as from Parquet or a DataFrame."""
    require(table.num_columns, f"{name} has no columns")
    require_columns(name, table.num_columns)
    return _typed(name, table.columns, table.column_names)


def _typed(name: str, columns: list[pa.ChunkedArray], header: list[str] | None) -> Table:
    orders = {
        n: _as_text(_unviewed(cells.chunks[0].dictionary)).to_pylist()
        for n, cells in enumerate(columns)
        if pa.types.is_dictionary(cells.type) and cells.type.ordered and cells.chunks
    }
    return Table(name, [_plain(cells) for cells in columns], header, None, orders)


def require_columns(name: str, count: int) -> None:
    require(
        count <= MAX_COLUMNS, f"{name} has {count:,} columns, over the limit of {MAX_COLUMNS:,}"
    )


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame whose named index levels are columns too, after its own."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.assign(**{str(n): frame.index.get_level_values(n) for n in levels})


def from_frame(frame: pd.DataFrame, name: str = "the DataFrame") -> Table:
    """Wrap a DataFrame. A column of mixed Python objects becomes text, so 196 is "196"."""
    frame = with_index(frame)
    require(frame.shape[1], f"{name} has no columns")
    require_columns(name, frame.shape[1])
    series = (
        cells.astype("string") if cells.dtype == object else cells for _, cells in frame.items()
    )
    columns = [pa.table({"": pa.array(cells)})[0] for cells in series]
    numbered = frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    return _typed(name, columns, None if numbered else [str(n) for n in frame.columns])


def stacked(name: str, parts: list[Table]) -> Table:
    """The rows of several tables. Only the first need have the header."""
    first, columns = parts[0], []
    if len(parts) == 1:
        return first
    for part in parts:
        alike = len(part.columns) == len(first.columns) and part.header in (None, first.header)
        require(alike, f"{part.name} has other columns than {first.name}")
    for cells in zip(*(part.columns for part in parts), strict=True):
        kind = cells[0].type if len({own.type for own in cells}) == 1 else pa.string()
        columns.append(pa.chunked_array([c for own in cells for c in own.cast(kind).chunks], kind))
    return Table(name, columns, first.header, None, first.orders)
