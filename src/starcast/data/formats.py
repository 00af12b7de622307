"""Tables that are neither delimited text nor Parquet. Each is one library call."""

import io
import json
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.table import Table, from_arrow, from_frame
from starcast.errors import StarcastError, require

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def from_object(source: Any, name: str | None = None) -> Table:
    """A DataFrame, an array, a sparse matrix, or any table that can hand itself to Arrow."""
    if isinstance(source, pd.DataFrame):
        return from_frame(source, name or "the DataFrame")
    if isinstance(source, np.ndarray):
        name = name or "the array"
        require(source.ndim == 2 - bool(source.dtype.names), f"{name} must have rows and columns")
        return from_frame(pd.DataFrame(source), name)
    if hasattr(source, "tocoo"):
        matrix = source.tocoo()
        columns = {"user": matrix.row, "item": matrix.col, "rating": matrix.data}
        return from_arrow("the matrix", pa.table(columns))
    known = hasattr(source, "__arrow_c_stream__")
    require(known, f"expected a DataFrame or a path, or another table, not {type(source).__name__}")
    return from_arrow(name or "the table", pa.table(source))


def _json(name: str, stream: Any) -> Table:
    """One record a line, or one list of them. Dumps of either kind are called .json."""
    text = stream.read().decode("utf_8_sig").strip()
    text = text if text.startswith("[") else "[" + re.sub(r"\}(?=\s*[\r\n])", "},", text) + "]"
    records = json.loads(text)
    require(
        all(isinstance(own, dict) for own in records), f"{name} must hold one record for each row"
    )
    return from_frame(pd.DataFrame(records, dtype=object), name)


def _matrix_market(name: str, stream: Any) -> Table:
    usual = re.match(
        rb"(?i)%%MatrixMarket matrix coordinate (real|integer) general", stream.readline()
    )
    require(usual, f"cannot read {name}: it is not a general Matrix Market file of coordinates")
    entries = pd.read_csv(
        stream, sep=r"\s+", comment="%", header=0, names=["user", "item", "rating"]
    )
    return from_frame(entries, name)


READERS = dict.fromkeys((".json", ".jsonl", ".ndjson"), _json) | {
    ".mtx": _matrix_market,
    ".npy": lambda name, stream: from_object(np.load(stream, allow_pickle=False), name),
}


def sheet_as_text(name: str, stream: Any, sheet: str | None) -> io.BytesIO:
    """As CSV, so that a title above the header, and all else, is read as in any text file."""
    from python_calamine import CalamineError

    try:
        with pd.ExcelFile(stream, "calamine") as book:
            names = book.sheet_names
            require(sheet in (None, *names), f"{name} has no sheet {sheet!r}, only {names}")
            cells = pd.read_excel(
                book, sheet or names[0], header=None, dtype=object, na_filter=False
            )
    except CalamineError as error:
        raise StarcastError(f"cannot read {name}: {error}") from error
    return io.BytesIO(cells.loc[:, (cells != "").any()].to_csv(header=False, index=False).encode())


def untyped(table: Table) -> Table:
    """RecBole's headers end in a type, its lists are separated by spaces, and `class` is genres."""
    if not (table.header and all(re.search(r":(token|float)(_seq)?$", n) for n in table.header)):
        return table
    columns = [
        pc.replace_substring(cells.cast(pa.string()), " ", "|")
        if name.endswith(":token_seq") and not re.search("title|name|text|descr", name)
        else cells
        for name, cells in zip(table.header, table.columns, strict=True)
    ]
    header = [re.sub(r"^class$", "genres", name.rpartition(":")[0]) for name in table.header]
    return replace(table, columns=columns, header=header)


def unblocked(table: Table) -> Table:
    """The Netflix prize's form: a line "12:" gives the item of the lines below it.

    Those lines become empty rows, so that the others keep their line numbers.
    """
    first = table.columns[0].cast(pa.string())
    heading, nothing = pc.ends_with(first, ":"), pa.scalar(None, pa.string())
    item = pc.fill_null_forward(pc.if_else(heading, pc.utf8_rtrim(first, ":"), nothing))
    empty = pc.or_(heading, pc.equal(first, ""))
    columns = [*(pc.if_else(empty, "", own) for own in (first, item)), *table.columns[1:]]
    rest = {2: ["rating", "time"], 1: ["time"], 0: []}.get(len(columns) - 2, [])
    if len(rest) == 1 and "-" not in "".join(table.part(slice(9)).cells(1)):
        rest = ["rating"]
    require(len(rest) == len(columns) - 2, f"{table.name}: expected user, rating and date")
    return replace(table, columns=columns, header=["user", "item", *rest])
