"""Any delimited text or Parquet file as columns, with the line each row came from."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from starcast.data.columns import is_header
from starcast.errors import StarcastError, require

File = Path | zipfile.Path
Source: TypeAlias = pd.DataFrame | str | PathLike[str]

DELIMITERS = ("::", "\t", ";", ",", "|", " ")
SAMPLE_LINES = 100


@dataclass(frozen=True)
class Table:
    """Columns of one source. `first_line` is None where rows are not lines of text."""

    name: str
    columns: list[pa.ChunkedArray]
    header: list[str] | None
    first_line: int | None = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def text(self, column: int) -> tuple[np.ndarray, pa.Array]:
        """Each row's code and the trimmed text of each code. A missing cell is ""."""
        cells = self.columns[column]
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        encoded = pc.dictionary_encode(cells, null_encoding="encode").combine_chunks()
        values = encoded.dictionary
        if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
            values = pc.binary_join(values, "|")
        if pa.types.is_floating(values.type) and pc.all(pc.equal(pc.floor(values), values)).as_py():
            values = values.cast(pa.int64(), safe=False)
        values = pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
        return encoded.indices.to_numpy(), values

    def cells(self, column: int) -> list[str]:
        """The trimmed text of every row."""
        codes, values = self.text(column)
        return values.take(codes).to_pylist()

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        if self.first_line is None:
            return f"{self.name}, row {row + 1}"
        quoted = sum(pc.sum(pc.count_substring(c[:row], "\n")).as_py() or 0 for c in self.columns)
        return f"{self.name}, line {self.first_line + row + quoted}"

    def refuse(self, bad: np.ndarray, column: int, problem: str) -> None:
        """Raise for the first row where `bad` holds, if any."""
        if bad.any():
            row = int(bad.argmax())
            cell = self.columns[column][row].as_py()
            raise StarcastError(f"{self.place(row)}: {cell!r} {problem}")


def from_arrow(name: str, table: pa.Table) -> Table:
    """Wrap typed columns, as from Parquet or a DataFrame."""
    require(table.num_columns, f"{name} has no columns")
    return Table(name, table.columns, table.column_names)


def from_frame(frame: pd.DataFrame) -> Table:
    """Wrap a DataFrame. A column of mixed Python objects becomes text, so 196 is "196"."""
    require(frame.shape[1], "the DataFrame has no columns")
    series = (
        cells.astype("string") if cells.dtype == object else cells for _, cells in frame.items()
    )
    columns = [pa.table({"": pa.array(cells)})[0] for cells in series]
    return Table("the DataFrame", columns, [str(name) for name in frame.columns])


def table_of(
    source: Source, min_columns: int, delimiter: str | None = None, encoding: str | None = None
) -> Table:
    if isinstance(source, pd.DataFrame):
        return from_frame(source)
    require(
        isinstance(source, str | PathLike), f"expected a DataFrame or a path, not {type(source)}"
    )
    return read_table(Path(source).expanduser(), min_columns, delimiter, encoding)


def read_table(
    file: File, min_columns: int, delimiter: str | None = None, encoding: str | None = None
) -> Table:
    """Read text or Parquet, plain or inside gzip or zip. The delimiter and header are detected."""
    name = str(file)
    try:
        raw = _unpack(name, file.read_bytes())
        if raw.startswith(b"PAR1"):
            return from_arrow(name, pyarrow.parquet.read_table(pa.BufferReader(raw)))
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise StarcastError(f"cannot read {name}: {cause}") from error
    if encoding or not raw.isascii() or b"\0" in raw[:4]:
        raw = _to_utf8(name, raw, encoding)
    return _parse(name, raw, min_columns, delimiter)


def _unpack(name: str, raw: bytes) -> bytes:
    if raw.startswith(b"\x1f\x8b"):
        return gzip.decompress(raw)
    if raw.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(io.BytesIO(raw))
        members = [m for m in archive.namelist() if not re.search(r"/$|^__MACOSX/", m)]
        require(len(members) == 1, f"{name} holds {len(members)} files; save the table as one CSV")
        return archive.read(members[0])
    return raw


def _to_utf8(name: str, raw: bytes, encoding: str | None) -> bytes:
    candidates = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(raw, cp_isolation=candidates, threshold=10).best()
    require(match, f"{name} is not {' or '.join(candidates)} text; set data.encoding")
    return str(match).removeprefix("\ufeff").encode()


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == "::":
        return line.split("::")
    if delimiter == " ":
        line = line.strip()
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _layout(name: str, lines: list[str], min_columns: int, given: str | None) -> tuple[str, int]:
    """The delimiter that cuts most lines into one number of columns, and that number."""
    found = []
    for delimiter in [given] if given else DELIMITERS:
        widths = Counter(len(_split(line, delimiter)) for line in lines if line.strip())
        found += [(n, delimiter, w) for w, n in widths.most_common() if w >= min_columns][:1]
    require(found, f"{name}, line 1: expected {min_columns} or more columns in {lines[0][:60]!r}")
    # Spaces also occur inside cells, so they only win by a wide margin. So does no delimiter.
    worded = any(re.search(r"[^\W\d] .*[(a-z]", line) for line in lines[1:] or lines)
    single = 0.6 if worded else 0.4
    return max(found, key=lambda f: f[0] * (single if f[2] == 1 else 0.5 if f[1] == " " else 1))[1:]


def _parse(name: str, raw: bytes, min_columns: int, delimiter: str | None) -> Table:
    sample = raw[: 1 << 16].splitlines()[:SAMPLE_LINES]
    lines = [line.decode(errors="ignore") for line in sample]
    require(any(line.strip() for line in lines), f"{name} is empty")
    delimiter, width = _layout(name, lines, min_columns, delimiter)
    rows = [[cell.strip() for cell in _split(line, delimiter)] for line in lines]
    full = [
        n for n, row in enumerate(rows) if len(row) == width and sum(map(bool, row)) > (width > 1)
    ]

    # Lines above a header are a title. Without a header they may be damaged data, and must parse.
    header, skip = None, 0
    for position, number in enumerate(full[:5]):
        if is_header(rows[number], [rows[n] for n in full[position + 1 :]]):
            header, skip = rows[number], number + 1
            break
        if any(cell[:1].isdigit() for cell in rows[number]):
            break
    while skip < len(lines) and lines[skip].startswith("#") and skip not in full:
        skip += 1

    if delimiter == "::":
        raw = raw.replace(b"::", b"\x1f")
    if not raw.endswith(b"\n"):
        raw += b"\n"
    try:
        table = _read_csv(raw, delimiter, width, skip)
    except pa.ArrowInvalid:
        table = _read_untidy(name, raw, delimiter, width, skip)
    return Table(name, table.columns, header, skip + 1)


def _read_csv(raw: bytes, delimiter: str, width: int, skip: int, on_bad: Any = None) -> pa.Table:
    names = [str(column) for column in range(width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(raw),
        pyarrow.csv.ReadOptions(
            column_names=names, skip_rows=skip, use_threads=on_bad is None, block_size=1 << 22
        ),
        pyarrow.csv.ParseOptions(
            delimiter="\x1f" if delimiter == "::" else delimiter,
            quote_char=False if delimiter == "::" else '"',
            newlines_in_values=b'"' in raw,
            ignore_empty_lines=False,
            invalid_row_handler=on_bad,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _read_untidy(name: str, raw: bytes, delimiter: str, width: int, skip: int) -> pa.Table:
    """Parse again without stray blanks, on one thread so that a bad row has a line number."""
    raw = re.sub(rb"(?m)^[ \t\x1a]+(?=\r?$)", b"", raw)
    if delimiter == " ":
        raw = re.sub(rb"(?m)^ +| +(?=\r?$)|(?<= ) +", b"", raw.replace(b"\t", b" "))
    bad: list[Any] = []

    def stop(row: Any) -> str:
        bad.append(row)
        return "error"

    try:
        return _read_csv(raw, delimiter, width, skip, stop)
    except pa.ArrowInvalid as error:
        _explain(name, bad, error)


def _explain(name: str, bad: list[Any], error: Exception) -> NoReturn:
    require(bad, f"cannot read {name}: {error}")
    row = bad[0]
    text = row.text[:60].replace("\x1f", "::")
    raise StarcastError(
        f"{name}, line {row.number}: expected {row.expected_columns} columns, "
        f"found {row.actual_columns} in {text!r}"
    )
