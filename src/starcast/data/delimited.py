"""Delimited text, read a block at a time."""

import io
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from starcast.data import formats
from starcast.data.coded import chained, narrowed
from starcast.data.layout import TextLayout, find_layout
from starcast.data.table import Table
from starcast.errors import StarcastError, require
from starcast.limits import MAX_LINE, MAX_ROWS, require_memory

BLOCK = 1 << 21  # characters
SAMPLE_LINES = 100
_HEADING = r"\d+:\r?\n"
_ESCAPED_QUOTE = re.compile(rb'\\"[^",;|\t\r\n]')  # which standard CSV cannot hold
_COLONS = "\x1f"  # stands in for "::", since Arrow's delimiter is one character
THREADS = 8  # that one reader can feed


def require_room(name: str, rows: int, size: int) -> None:
    require(
        rows <= MAX_ROWS,
        f"{name} has over {MAX_ROWS:,} rows, and would need {2 * size / 1e9:,.0f} GB",
    )
    require_memory(2 * size, f"reading {rows:,} rows of {name}", "use fewer rows or columns")


def _line(name: str, text: TextIO) -> str:
    line = text.readline(MAX_LINE + 1)
    require(len(line) <= MAX_LINE, f"{name} has a line of over {MAX_LINE:,} characters")
    return line


def read_text(name: str, stream: Any, codec: str, min_columns: int, delimiter: str | None) -> Table:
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
        blocks = list(_parsed(name, _blocks(name, "".join(lines[layout.skip :]), text), layout))
    finally:
        text.detach()
    columns = [chained(list(own)) for own in zip(*(b.columns for b in blocks), strict=True)]
    table = Table(name, columns, layout.header, layout.skip + 1)
    table.require_closed_quotes(layout.delimiter)
    return formats.unblocked(table) if headed else formats.untyped(table)


def _standard(raw: bytes, surely: bool = False) -> bytes:
    """With doubled quotes in the place of a database dump's backslashes."""
    if b'\\"' in raw and (surely or _ESCAPED_QUOTE.search(raw)):
        return re.sub(rb'\\(["\\])', lambda own: b'""' if own[1] == b'"' else own[1], raw)
    return raw


def _blocks(name: str, start: str, text: TextIO) -> Iterator[bytes]:
    """Each ends with a line that lies outside quotes, if one comes soon. There is at least one."""
    yield _completed(name, start + text.read(BLOCK), text)
    while block := text.read(BLOCK):
        yield _completed(name, block, text)


def _completed(name: str, block: str, text: TextIO) -> bytes:
    parts, extra = [block, _line(name, text)], 0
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and extra < MAX_LINE and parts[-1]:
        parts.append(line := _line(name, text))
        quotes, extra = quotes + line.count('"'), extra + len(line)
    raw = "".join(parts).encode()
    return raw if raw.endswith((b"\n", b"\r")) else raw + b"\n"


def _parsed(name: str, blocks: Iterator[bytes], layout: TextLayout) -> Iterator[pa.Table]:
    """In order, with a few blocks being parsed while the next is read."""
    threads, rows, size, checked = min(pa.cpu_count(), THREADS), 0, 0, 0
    with ThreadPoolExecutor(threads) as pool:
        jobs = ((raw, pool.submit(_as_it_stands, raw, layout)) for raw in blocks)
        ahead = deque(islice(jobs, 2 * threads))
        while ahead:
            raw, job = ahead.popleft()
            if (table := job.result()) is None:
                table = _tidied(name, raw, layout, layout.skip + rows)
            rows, size = rows + len(table), size + table.nbytes
            ahead.extend(islice(jobs, 1))
            if size > 1.1 * checked or not ahead:
                require_room(name, rows, checked := size)
            yield table


def _one_delimiter(raw: bytes, layout: TextLayout) -> bytes:
    if layout.headed:
        return re.sub(rb":(?=\r?\n)", b":" + b"," * (len(layout.repetitive) - 1), raw)
    return raw.replace(b"::", _COLONS.encode()) if layout.delimiter == "::" else raw


def _as_it_stands(raw: bytes, layout: TextLayout) -> pa.Table | None:
    if layout.delimiter == "::":
        with suppress(pa.ArrowInvalid):  # unless a cell holds a colon, this saves replacing them
            return _read_csv(raw, layout, gaps=True)
    raw = _one_delimiter(raw, layout)
    quoted = layout.delimiter != "::" and b"\\" in raw
    for surely in (False, True)[: 1 + quoted]:
        with suppress(pa.ArrowInvalid):
            return _read_csv(_standard(raw, surely) if quoted else raw, layout)
    return None


def _tidied(name: str, raw: bytes, layout: TextLayout, lines_before: int) -> pa.Table:
    """Without stray blanks. A row that is still bad is refused with its line number."""
    raw = re.sub(rb"(?m)^[ \t\x1a]+(?=\r?$)", b"", _one_delimiter(raw, layout))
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


def _read_csv(raw: bytes, layout: TextLayout, on_bad: Any = None, gaps: bool = False) -> pa.Table:
    """With `gaps`, "::" is read as two delimiters around a column that has to be empty."""
    coded, colons = pa.dictionary(pa.int32(), pa.string()), layout.delimiter == "::"
    kinds = [coded if own else pa.string() for own in layout.repetitive]
    kinds = [kind for own in kinds for kind in (own, pa.null())][:-1] if gaps else kinds
    named = {str(n): kind for n, kind in enumerate(kinds)}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(raw),
        pyarrow.csv.ReadOptions(column_names=[*named], use_threads=False, block_size=4 * MAX_LINE),
        pyarrow.csv.ParseOptions(
            delimiter=":" if gaps else _COLONS if colons else layout.delimiter,
            quote_char=False if colons else '"',
            newlines_in_values=b'"' in raw,
            ignore_empty_lines=False,
            invalid_row_handler=on_bad,
        ),
        pyarrow.csv.ConvertOptions(column_types=named, null_values=[""], check_utf8=False),
    )
    columns = [narrowed(c) if c.type == coded else c for c in table.columns[:: 1 + gaps]]
    return pa.table(columns, names=[*named][: len(columns)])
