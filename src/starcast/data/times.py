"""A column of times, in whatever form, as seconds since 1970.

An epoch time shows its own unit. Every other form has to fit nearly the whole column, so no
single row decides how the others are read.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from starcast.data.table import Table
from starcast.data.values import is_missing, to_numbers
from starcast.errors import require
from starcast.threads import parallel_map

NO_TIME = "is not a time (data.columns.time=false ignores them)"
YEAR = 365.25 * 86_400
FIRST_DATE = 1e8  # 1973. Smaller numbers are a count, or seconds from a start of the user's own
LAST_DATE = 130 * YEAR
FINER_UNIT = 1e11  # the year 5138
STRAY = 20 * YEAR  # from the times of 98% of the rows
NEARLY_ALL = 0.9
SAMPLE = 2000
_DATE = r"\d{4}[-/.]\d|(\d\d?|[A-Za-z]{3,9})[-/. ]+(\d\d?|[A-Za-z]{3,9})[-/., ]+\d{4}\b"
_STAMPS = pa.timestamp("us"), pa.timestamp("us", "UTC")  # ISO 8601, without a zone and with one
_TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SPREADSHEET_1970 = 25_569
_DIGITS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def read_times(table: Table, column: int) -> np.ndarray:
    """Float64 seconds, NaN where the cell is empty."""
    stored = table.columns[column]
    numbers, dated = _cast(stored, pa.float64()), False
    if numbers is None:
        kinds = [stored.type] if pa.types.is_timestamp(stored.type) else _STAMPS
        numbers, dated = (
            next((n for kind in kinds if (n := _cast(stored, kind)) is not None), None),
            True,
        )
    if numbers is None:
        values = (cells := table.coded(column)).values
        missing = is_missing(values)
        some = values.filter(~missing)[:: len(values) // SAMPLE + 1]
        dated = np.isnan(to_numbers(some)).sum() * 2 > len(some)
        numbers = (
            _dates(table.name, values.to_pandas().mask(missing)) if dated else to_numbers(values)
        )
        table.refuse(cells.spread(np.isnan(numbers) & ~missing), column, NO_TIME)
        numbers = cells.spread(numbers)
    return _plausible(numbers if dated else _seconds(numbers, table, column), table, column)


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> np.ndarray | None:
    """If Arrow can read every cell so, which is ten times faster than judging each text."""
    starts = np.cumsum([0, *map(len, cells.chunks)])
    numbers = np.empty(len(cells))

    def fill(number: int) -> None:
        own, out = (
            cells.chunk(number).cast(kind, safe=False),
            numbers[starts[number] : starts[number + 1]],
        )
        dated = pa.types.is_timestamp(kind)
        out[:] = (own.cast(pa.int64()) if dated else own).to_numpy(zero_copy_only=False)
        if dated:
            out /= _TICKS[kind.unit]

    try:
        cells[:SAMPLE].cast(kind, safe=False)  # a failure takes long, for each cell
        parallel_map(fill, range(cells.num_chunks))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return numbers


def _sample(numbers: np.ndarray) -> np.ndarray:
    some = numbers[:: len(numbers) // SAMPLE + 1]
    return some[~np.isnan(some)]


def time_range(numbers: np.ndarray) -> tuple[float, float]:
    return np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)


def _seconds(numbers: np.ndarray, table: Table, column: int) -> np.ndarray:
    """From 2024, 20240203 or 20240203103000; a spreadsheet's 45325; or epoch times."""
    if not len(sample := _sample(numbers)):
        return numbers
    dated = table.header is not None and "date" in table.header[column].lower()
    first, last, share = (20_000, 80_000, 0.5) if dated else (33_000, 55_000, NEARLY_ALL)
    digits = _DIGITS.get(len(f"{np.median(sample):.0f}"))
    if ((sample > first) & (sample < last)).mean() > share:
        table.refuse((numbers <= 20_000) | (numbers >= 80_000), column, NO_TIME)
        return (numbers - _SPREADSHEET_1970) * 86_400
    if digits and (~np.isnan(_from_digits(sample, digits))).mean() > share:
        seconds = _from_digits(numbers, digits)
        table.refuse(np.isnan(seconds) & ~np.isnan(numbers), column, NO_TIME)
        return seconds
    for _ in range(3):  # milliseconds, microseconds, nanoseconds
        if time_range(numbers)[1] > FINER_UNIT:
            np.divide(numbers, 1000, out=numbers, where=numbers > FINER_UNIT)
    return numbers


def _from_digits(numbers: np.ndarray, form: str) -> np.ndarray:
    codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
    seconds = _parse(pd.Series([f"{n:.15g}" for n in distinct]), format=form)
    return np.where((seconds >= 0) & (seconds < LAST_DATE), seconds, np.nan)[codes]


def _plausible(seconds: np.ndarray, table: Table, column: int) -> np.ndarray:
    """Refuse the far future, a 0 that stands for "unknown", and times with a digit lost."""
    low, high = time_range(seconds)
    bounds = [-2 * LAST_DATE, LAST_DATE]
    if high > FIRST_DATE and len(sample := _sample(seconds)):
        usual = np.quantile(sample, [0.01, 0.99], method="nearest")
        bounds = [max(bounds[0], usual[0] - STRAY), min(bounds[1], usual[1] + STRAY)]
        if low < FIRST_DATE:
            early = seconds < FIRST_DATE
            if time_range(seconds[~early])[0] - seconds[early].max() > STRAY / 2:
                mostly_early = np.median(sample) < FIRST_DATE and seconds[early].any()
                bounds[int(mostly_early)] = FIRST_DATE
    if low < bounds[0] or high > bounds[1]:
        problem = (
            "is far from the other times, or from any likely date: correct it, or ignore times "
            "with data.columns.time=false"
        )
        table.refuse((seconds < bounds[0]) | (seconds > bounds[1]), column, problem)
    return seconds


def _parse(text: pd.Series, **how: object) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        dates = pd.to_datetime(text, errors="coerce", utc=True, **how)
    dates = dates.where(dates.dt.year.between(1700, 2200))
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def date_seconds(name: str, cells: Sequence[str]) -> np.ndarray:
    """NaN where a cell is not a date with its year."""
    text = pd.Series(cells, dtype=object)
    return _dates(name, text.where(text.str.match(_DATE)), f"data.features.{name}")


def _dates(name: str, text: pd.Series, setting: str = "data.columns.time") -> np.ndarray:
    if not text.count():
        return np.full(len(text), np.nan)
    iso = _parse(text, format="ISO8601")
    if (~np.isnan(iso)).sum() * 2 >= text.count():
        return iso
    readings = _parse(text), _parse(text, dayfirst=True)
    best, other = sorted(readings, key=lambda seconds: np.isnan(seconds).sum())
    # Most real dates tell the two orders apart. Where hardly any do, those may be mistyped.
    differ, telling = np.abs(best - other) > 0, np.isnan(other).sum() - np.isnan(best).sum()
    require(
        differ.sum() <= 30 * telling,
        f"{name}: {text.iloc[differ.argmax()]!r} could be day first or month first; "
        f"write dates as 2024-01-31, or set {setting}=false",
    )
    return best


def describe_times(low: float, high: float) -> str:
    """Their range, so that a user can see how they were read."""
    if not low < high:
        return "times unused, as they do not vary"
    if high < FIRST_DATE:
        return f"times of {low:,.0f} to {high:,.0f} seconds, which are not dates"
    first, last = (pd.Timestamp(time, unit="s").date() for time in (low, high))
    return f"times from {first} to {last}"
