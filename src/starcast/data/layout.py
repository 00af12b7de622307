"""How a text table is laid out, judged from its first lines."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from starcast.data.columns import is_header
from starcast.data.table import require_columns
from starcast.errors import require

DELIMITERS = ("::", "\t", ";", ",", "|", " ")


class TextLayout(NamedTuple):
    delimiter: str
    header: list[str] | None
    skip: int  # lines before the first row
    repetitive: list[bool]  # for each column, whether it is worth storing as codes
    headed: bool = False  # whether a line such as "12:" stands above each item's rows


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == "::":
        return line.split("::")
    if delimiter == " ":
        line = line.strip()
    return next(
        csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), []
    )


def _delimiter(name: str, lines: list[str], min_columns: int, given: str | None) -> tuple[str, int]:
    """The delimiter that cuts most lines into one number of columns, and that number."""
    found = []
    for delimiter in [given] if given else DELIMITERS:
        widths = Counter(len(_split(line, delimiter)) for line in lines if line.strip())
        least = max(min_columns, 1 + (delimiter == "::"))  # a single column may be quoted
        found += [(n, delimiter, w) for w, n in widths.most_common() if w >= least][:1]
    require(found, f"{name}, line 1: expected {min_columns} or more columns in {lines[0][:60]!r}")
    # Spaces also occur inside cells, so they only win by a wide margin; and so does a single
    # column, which beats them where the lines read like titles.
    worded = any(re.search(r"[^\W\d] .*[(a-z]", line) for line in lines[1:] or lines)
    single = 0.6 if worded else 0.4
    return max(found, key=lambda f: f[0] * (single if f[2] == 1 else 0.5 if f[1] == " " else 1))[1:]


def find_layout(name: str, lines: list[str], min_columns: int, delimiter: str | None) -> TextLayout:
    require(any(line.strip() for line in lines), f"{name} is empty")
    delimiter, width = _delimiter(name, lines, min_columns, delimiter)
    require_columns(name, width)
    rows = [[cell.strip() for cell in _split(line, delimiter)] for line in lines]
    filled = [sum(map(bool, row)) * (len(row) == width) for row in rows]
    full = [n for n, count in enumerate(filled) if count > (max(filled) > 1)]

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
    columns = ([rows[n][column] for n in full if n >= skip] for column in range(width))
    repetitive = [
        not any(re.fullmatch(r"[\d:/.TZ+ -]{9,}", cell) for cell in own) for own in columns
    ]
    return TextLayout(delimiter, header, skip, repetitive)
