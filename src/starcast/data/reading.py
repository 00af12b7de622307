"""The one reader. Any file may be inside gzip or zip."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from starcast.data import formats
from starcast.data.delimited import read_text, require_room
from starcast.data.table import Table, from_arrow, stacked
from starcast.errors import StarcastError, require

File = Path | zipfile.Path
type Source = pd.DataFrame | pa.Table | np.ndarray | str | PathLike[str]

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
            return read_text(name, text, "utf_8", min_columns, ",")
        with _opened(file) as stream:
            if suffix in formats.READERS:
                return formats.READERS[suffix](name, stream)
            start = stream.read(4)
            if start == b"PAR1":
                return _read_parquet(name, stream)
            if b"\0" in start and not encoding:
                codec = _codec(name, start + stream.read(1 << 12))
            try:
                return read_text(name, stream, codec, min_columns, delimiter)
            except UnicodeDecodeError as error:
                if encoding:
                    raise
                codec = _codec(name, error.object[max(error.start - 1024, 0) & ~1 :][:4096])
            return read_text(name, stream, codec, min_columns, delimiter)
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
    require_room(
        name, file.metadata.num_rows, 8 * file.metadata.num_rows * file.metadata.num_columns
    )
    return from_arrow(name, file.read(use_threads=False))
