"""The one reader. Text is read a block at a time, and any file may be inside gzip or zip."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from starcast.data import formats
from starcast.data.layout import TextLayout, find_layout
from starcast.data.table import Table, from_arrow, stacked
from starcast.errors import StarcastError, require
from starcast.limits import MAX_LINE, MAX_ROWS, require_memory

File = Path | zipfile.Path
Source: TypeAlias = pd.DataFrame | pa.Table | np.ndarray | str | PathLike[str]

BLOCK = 1 << 24  # characters
SAMPLE_LINES = 100
_HEADING = r"\d+:\r?\n"
_ESCAPED_QUOTE = re.compile(rb'\\"[^",;|\t\r\n]')  # which standard CSV cannot hold
_COLONS = "\x1f"  # stands in for "::", since Arrow's delimiter is one character
_UNREADABLE = (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException, RuntimeError)


def member_of(source: Source, name: str) -> zipfile.Path | None:
    """The file of this name at the top of a zip of several, as a site's whole export is."""
    path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
    if path and path.is_file() and zipfile.is_zipfile(path):
        return member if (member := zipfile.Path(path, name)).exists() else None
    return None


def parts_of(source: Source | File) -> list[Any]:
    """The files of a folder in the order of their numbers, or else the one source.

    As in Spark and Arrow, a name that starts with a dot or an underscore is not a part.
    """
    folder = Path(source).expanduser() if isinstance(source, str | PathLike) else None
    if not (folder and folder.is_dir()):
        return [source]
    files = [
        file
        for file in folder.rglob("*")
        if file.is_file()
        and file.stat().st_size
        and not any(name[0] in "._" for name in file.relative_to(folder).parts)
    ]
    require(files, f"{folder} holds no files")
    return sorted(
        files, key=lambda file: (re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)), file)
    )


def table_of(
    source: Source | File,
    min_columns: int,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    if not isinstance(source, str | PathLike | zipfile.Path):
        require(sheet is None, "data.sheet needs a workbook")
        return formats.from_object(source)
    path = source if isinstance(source, zipfile.Path) else Path(source).expanduser()
    parts = [read_table(own, min_columns, delimiter, encoding, sheet) for own in parts_of(path)]
    return stacked(str(path), parts)


def read_table(
    file: File,
    min_columns: int,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Unless the suffix names a format, the encoding, delimiter and header are detected."""
    name, codec = str(file), encoding or "utf_8"
    suffix = Path(re.sub(r"\.(gz|zip)$", "", name.lower())).suffix
    require(sheet is None or suffix in formats.WORKBOOKS, f"data.sheet: {name} is not a workbook")
    try:
        if suffix in formats.WORKBOOKS:
            with file.open("rb") as book:
                text = formats.sheet_as_text(name, book, sheet)
            return _read_text(name, text, "utf_8", min_columns, ",")
        with _opened(file) as stream:
            if suffix in formats.READERS:
                return formats.READERS[suffix](name, stream)
            start = stream.read(4)
            if start == b"PAR1":
                return _read_parquet(name, stream)
            if b"\0" in start and not encoding:
                codec = _codec(name, start + stream.read(1 << 12))
            try:
                return _read_text(name, stream, codec, min_columns, delimiter)
            except UnicodeDecodeError as error:
                if encoding:
                    raise
                codec = _codec(name, error.object[max(error.start - 1024, 0) & ~1 :][:4096])
            return _read_text(name, stream, codec, min_columns, delimiter)
    except UnicodeError as error:
        raise StarcastError(f"{name} is not {codec} text throughout; set data.encoding") from error
    except StarcastError:
        raise
    except (*_UNREADABLE, ValueError) as error:
        raise StarcastError(
            f"cannot read {name}: {getattr(error, 'strerror', None) or error}"
        ) from error


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    """A seekable stream of the unpacked bytes. Nothing is ever extracted to disk."""
    with ExitStack() as stack:
        stream: Any = stack.enter_context(file.open("rb"))
        if not stream.seekable():
            stream = io.BytesIO(stream.read())  # a pipe
        start = stream.read(4)
        stream.seek(0)
        if start.startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=stream)
        elif start == b"PK\x03\x04":
            archive = zipfile.ZipFile(stream)
            members = [m for m in archive.namelist() if not re.search(r"/$|^__MACOSX/", m)]
            require(
                len(members) == 1, f"{file} holds {len(members)} files; save the table as one CSV"
            )
            stream = archive.open(members[0])
        yield stream


def _codec(name: str, sample: bytes) -> str:
    candidates = ["utf_16", "utf_16_le", "utf_16_be"] if b"\0" in sample else ["cp1252"]
    match = charset_normalizer.from_bytes(sample, cp_isolation=candidates, threshold=10).best()
    require(match, f"{name} is not UTF-8, UTF-16 or Windows-1252 text; set data.encoding")
    assert match is not None
    return match.encoding


def _read_parquet(name: str, stream: Any) -> Table:
    file = pyarrow.parquet.ParquetFile(stream)
    _require_room(
        name, file.metadata.num_rows, 8 * file.metadata.num_rows * file.metadata.num_columns
    )
    return from_arrow(name, file.read(use_threads=False))


def _require_room(name: str, rows: int, size: int) -> None:
    require(
        rows <= MAX_ROWS,
        f"{name} has over {MAX_ROWS:,} rows, and would need {2 * size / 1e9:,.0f} GB",
    )
    require_memory(2 * size, f"reading {rows:,} rows of {name}", "use fewer rows or columns")


def _line(name: str, text: TextIO) -> str:
    line = text.readline(MAX_LINE + 1)
    require(len(line) <= MAX_LINE, f"{name} has a line of over {MAX_LINE:,} characters")
    return line


def _read_text(
    name: str, stream: Any, codec: str, min_columns: int, delimiter: str | None
) -> Table:
    stream.seek(0)
    text = io.TextIOWrapper(stream, codec, newline="")
    try:
        lines = [_line(name, text) for _ in range(SAMPLE_LINES)]
        lines[0] = lines[0].removeprefix("\ufeff")
        sample = [_standard(n.encode()).decode().rstrip("\r\n") for n in lines if n]
        if headed := bool(re.fullmatch(_HEADING, lines[0])):
            layout = TextLayout(",", None, 0, [True] * len(lines[1].split(",")), headed)
        else:
            layout = find_layout(name, sample, min_columns, delimiter)
        blocks: list[pa.Table] = []
        block, rows, size = "".join(lines[layout.skip :]) + text.read(BLOCK), 0, 0
        while block or not blocks:
            blocks.append(_parse(name, _completed(name, block, text), layout, layout.skip + rows))
            rows, size = rows + len(blocks[-1]), size + blocks[-1].nbytes
            _require_room(name, rows, size)
            block = text.read(BLOCK)
    finally:
        text.detach()
    table = Table(name, pa.concat_tables(blocks).columns, layout.header, layout.skip + 1)
    table.require_closed_quotes(layout.delimiter)
    return formats.unblocked(table) if headed else formats.untyped(table)


def _standard(raw: bytes, surely: bool = False) -> bytes:
    """With doubled quotes in the place of a database dump's backslashes."""
    if b'\\"' in raw and (surely or _ESCAPED_QUOTE.search(raw)):
        return re.sub(rb'\\(["\\])', lambda own: b'""' if own[1] == b'"' else own[1], raw)
    return raw


def _completed(name: str, block: str, text: TextIO) -> bytes:
    """The block up to the end of a line that lies outside quotes, if one comes soon."""
    parts, extra = [block, _line(name, text)], 0
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and extra < MAX_LINE and parts[-1]:
        parts.append(line := _line(name, text))
        quotes, extra = quotes + line.count('"'), extra + len(line)
    raw = "".join(parts).encode()
    return raw if raw.endswith((b"\n", b"\r")) else raw + b"\n"


def _parse(name: str, raw: bytes, layout: TextLayout, lines_before: int) -> pa.Table:
    if layout.delimiter == "::":
        raw = raw.replace(b"::", _COLONS.encode())
    if layout.headed:
        raw = re.sub(rb":(?=\r?\n)", b":" + b"," * (len(layout.repetitive) - 1), raw)
    quoted = layout.delimiter != "::" and b"\\" in raw
    for surely in (False, True)[: 1 + quoted]:
        with suppress(pa.ArrowInvalid):
            return _read_csv(_standard(raw, surely) if quoted else raw, layout)
    # Again without stray blanks, on one thread so that a bad row has a line number.
    raw = re.sub(rb"(?m)^[ \t\x1a]+(?=\r?$)", b"", raw)
    if layout.delimiter == " ":
        raw = re.sub(rb"(?m)^ +| +(?=\r?$)|(?<= ) +", b"", raw.replace(b"\t", b" "))
    bad: list[Any] = []

    def stop(row: Any) -> str:
        bad.append(row)
        return "error"

    try:
        return _read_csv(raw, layout, stop)
    except pa.ArrowInvalid as error:
        require(bad, f"{name} has a line of over {MAX_LINE:,} characters, or an unclosed quote")
        row = bad[0]
        raise StarcastError(
            f"{name}, line {lines_before + row.number}: expected {row.expected_columns} columns, "
            f"found {row.actual_columns} in {row.text[:60].replace(_COLONS, '::')!r}"
        ) from error


def _read_csv(raw: bytes, layout: TextLayout, on_bad: Any = None) -> pa.Table:
    coded, colons = pa.dictionary(pa.int32(), pa.string()), layout.delimiter == "::"
    kinds = {str(n): coded if own else pa.string() for n, own in enumerate(layout.repetitive)}
    return pyarrow.csv.read_csv(
        pa.BufferReader(raw),
        pyarrow.csv.ReadOptions(
            column_names=[*kinds], use_threads=on_bad is None, block_size=4 * MAX_LINE
        ),
        pyarrow.csv.ParseOptions(
            delimiter=_COLONS if colons else layout.delimiter,
            quote_char=False if colons else '"',
            newlines_in_values=b'"' in raw,
            ignore_empty_lines=False,
            invalid_row_handler=on_bad,
        ),
        pyarrow.csv.ConvertOptions(column_types=kinds, check_utf8=False),
    )
