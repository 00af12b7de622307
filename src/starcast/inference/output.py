"""Writing result tables."""

import sys
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from starcast.files import replacing
from starcast.messages import CONTROL, printable

ALIGNED_ROWS = 1000
# What a spreadsheet would run. Plain ids such as -7, @name or -3aX_b are left as they are.
_FORMULA = r"^(=|[-+@].*[^\pL\pN_.-])"


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    """Write Parquet if the name says so, else CSV; with no path, to standard output."""
    if path is None:
        _show(frame)
        return
    table = pa.Table.from_pandas(frame, preserve_index=False)
    with replacing(path) as draft, draft.open("wb") as file:
        (pyarrow.parquet.write_table if path.suffix == ".parquet" else _write_csv)(table, file)


def _show(frame: pd.DataFrame) -> None:
    """CSV, or aligned columns if a short table goes to a terminal."""
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), str))
    frame = frame.rename(columns=printable)
    texts = [name for name in frame if pd.api.types.is_string_dtype(frame[name])]
    frame = frame.assign(**{n: frame[n].str.replace(CONTROL, "\ufffd", regex=True) for n in texts})
    if sys.stdout.isatty() and 0 < len(frame) <= ALIGNED_ROWS:
        left = {name: f"{{:<{frame[name].str.len().max()}}}".format for name in texts}
        print(
            frame.to_string(
                index=False, float_format="{:.3f}".format, formatters=left, justify="left"
            )
        )
    else:
        sys.stdout.flush()
        _write_csv(pa.Table.from_pandas(frame, preserve_index=False), sys.stdout.buffer)


def _write_csv(table: pa.Table, file: BinaryIO) -> None:
    quoted = False
    for number, column in enumerate(table.columns):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
            table = table.set_column(number, table.column_names[number], column)
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            distinct = pc.unique(column)
            quoted |= bool(pc.any(pc.match_substring_regex(distinct, '[,"\r\n]')).as_py())
            if pc.any(pc.match_substring_regex(distinct, _FORMULA)).as_py():
                inert = pc.replace_substring_regex(column, _FORMULA, r"'\1")
                table = table.set_column(number, table.column_names[number], inert)
    file.write(
        pd.DataFrame(columns=table.column_names).to_csv(index=False, lineterminator="\n").encode()
    )
    style = "needed" if quoted else "none"
    options = pyarrow.csv.WriteOptions(
        include_header=False, batch_size=1 << 16, quoting_style=style
    )
    pyarrow.csv.write_csv(table, file, options)
