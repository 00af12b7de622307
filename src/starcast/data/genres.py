"""Lists of genres, however they are spelled."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from starcast.data.table import Table
from starcast.data.values import MISSING

MAX_GENRES = 256
_QUOTED = r"""(?:"([^"]*)"|'([^']*)')"""
_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}


def genre_key(name: str) -> str:
    """What "Sci-Fi", "sci fi" and "SCIFI" have in common."""
    return re.sub(r"[\s_-]", "", name.casefold())


_NO_GENRE = {genre_key(name) for name in (*MISSING, "(no genres listed)", "unknown")}


def listed_names(cell: str) -> list[str]:
    """From `A|B`, `A, B`, `['A', 'B']`, `{A,B}` or `[{"id": 1, "name": "A"}]`."""
    if re.fullmatch(r"""\[.*\]|\{.*\}|c?\(['"].*\)""", cell, re.DOTALL):
        cell = cell[1 + cell.startswith("c") : -1]
        field = r"""['"](?:name|genre|description)['"]\s*:\s*""" * ("{" in cell)
        cell = re.sub(r"\\u([0-9a-f]{4})", lambda code: chr(int(code[1], 16)), cell)
        found = re.findall(field + _QUOTED + r"""|([^\s,'"\[\]][^,\]]*)""" * (not field), cell)
        return ["".join(name).strip() for name in found]
    return [name.strip() for name in re.split("[|,;]", cell)]


def multi_hot(cells: list[str]) -> tuple[np.ndarray, list[str], int]:
    """[cells, genres], the genres in their most common spelling, and how many were too rare."""
    # Items share few combinations of genres, so each is parsed once.
    which, distinct = pd.factorize(np.array(cells, dtype=object))
    listed = [{genre_key(name): name for name in sorted(listed_names(cell))} for cell in distinct]
    counts, spellings = Counter[str](), Counter[str]()
    for own, count in zip(listed, np.bincount(which).tolist(), strict=True):
        counts.update({key: count for key in own if key not in _NO_GENRE})
        spellings.update(dict.fromkeys(own.values(), count))
    usual = {genre_key(name): name for name, _ in reversed(spellings.most_common())}
    keys = sorted((key for key, _ in counts.most_common(MAX_GENRES)), key=usual.__getitem__)
    hot = np.array([[key in own for key in keys] for own in listed], dtype=bool)
    return hot[which], [usual[key] for key in keys], len(counts) - len(keys)


def flag_columns(table: Table) -> list[int]:
    """Columns of 0 and 1, named for a genre each. One alone is some other property."""
    flags = [
        n
        for n in range(len(table.columns))
        if all(cell.lower() in _FLAGS for cell in table.text(n)[1][:9].to_pylist())
        and any(_FLAGS.get(cell.lower()) for cell in table.text(n)[1].to_pylist())
    ]
    return flags if table.header and len(flags) > 1 else []


def flagged(names: list[str], columns: list[list[str]]) -> list[str]:
    """Columns of flags as one column of lists."""
    names = [re.sub(r"(?i)^genres?[_ :.-]+", "", name) for name in names]
    return [
        "|".join(name for name, flag in zip(names, row, strict=False) if _FLAGS.get(flag.lower()))
        for row in zip(*columns, strict=True)
    ]
