"""Text cells as ids, numbers and times."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.arrays import gather
from starcast.data.table import Table
from starcast.errors import require

MISSING = ["", "na", "n/a", "nan", "null", "none"]
_SPREADSHEET_1970 = 25_569
_LATEST_SECONDS = 1e11  # the year 5138: anything larger counts in a finer unit


def index_of(ids: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """Each id's index; an unknown id gets `len(vocabulary)`."""
    if len(ids) * 8 < len(vocabulary):  # then hashing the vocabulary would be most of the work
        rows = pc.indices_nonzero(pc.is_in(vocabulary, ids)).to_numpy().astype(np.int32)
        found = pc.index_in(ids, vocabulary.take(rows)).fill_null(len(rows)).to_numpy()
        return np.append(rows, np.int32(len(vocabulary)))[found]
    return pc.index_in(ids, vocabulary).fill_null(len(vocabulary)).to_numpy()


def is_missing(values: pa.Array) -> np.ndarray:
    """Which texts stand for "no value". Never used on ids."""
    return pc.is_in(pc.utf8_lower(values), pa.array(MISSING)).to_numpy(zero_copy_only=False)


def to_numbers(values: pa.Array) -> np.ndarray:
    """Texts as float64, with decimal commas; NaN where there is no finite number."""
    text = pc.replace_substring(values, ",", ".").to_pandas()
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def read_ratings(table: Table, column: int) -> np.ndarray:
    """A column as float32, NaN where the cell is empty."""
    codes, values = table.text(column)
    numbers = to_numbers(values)
    bad = ~(np.abs(numbers) < 1e30) & ~is_missing(values)
    if bad.any():
        table.refuse(bad[codes], column, "is not a rating")
    return gather(numbers.astype(np.float32), codes)


def read_times(table: Table, column: int) -> np.ndarray:
    """A column of epoch times or dates as float64 seconds, NaN where the cell is empty."""
    try:
        seconds, row = np.empty(len(table)), 0
        for chunk in table.columns[column].chunks:
            numbers = chunk.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            seconds[row : (row := row + len(chunk))] = numbers
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        codes, values = table.text(column)
        seconds, missing = to_numbers(values), is_missing(values)
        if np.isnan(seconds[~missing]).sum() * 2 > (~missing).sum():
            seconds = _dates(table.name, values.to_pandas().mask(missing))
        bad = np.isnan(seconds) & ~missing
        table.refuse(bad[codes], column, "is not a time (data.columns.time=false ignores them)")
        seconds = gather(seconds, codes)
    table.refuse(np.isinf(seconds), column, "is not a time")
    if table.header and "date" in table.header[column].lower():
        seconds = _numbered_days(table.name, seconds)
    while np.fmax.reduce(seconds, initial=0) > _LATEST_SECONDS:
        seconds /= 1000
    table.refuse(seconds < -_LATEST_SECONDS, column, "is not a time")
    return seconds


def _numbered_days(name: str, numbers: np.ndarray) -> np.ndarray:
    """In a column of dates, 45325 is a spreadsheet's day count and 20240203 is a day."""
    low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
    if 20_000 < low <= high < 80_000:
        return (numbers - _SPREADSHEET_1970) * 86_400
    if 19_000_000 < low <= high < 21_000_000:
        return _dates(name, pd.Series(numbers.round()).astype("Int64").astype("string"))
    return numbers


def _dates(name: str, text: pd.Series) -> np.ndarray:
    def parse(**how: object) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            dates = pd.to_datetime(text, errors="coerce", utc=True, **how)
        dates = dates.where(dates.dt.year.between(1700, 2200))
        return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()

    iso = parse(format="ISO8601")
    if not np.isnan(iso).all():
        return iso
    best, other = sorted((parse(), parse(dayfirst=True)), key=lambda s: np.isnan(s).sum())
    differ = np.abs(best - other) > 0
    require(
        np.isnan(best).sum() < np.isnan(other).sum() or not differ.any(),
        f"{name}: {text.iloc[differ.argmax()]!r} could be day first or month first; "
        "write dates as 2024-01-31, or set data.columns.time=false",
    )
    return best
