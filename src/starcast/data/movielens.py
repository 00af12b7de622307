"""GroupLens' MovieLens archives: fetching them, and their three layouts."""

import zipfile
import zlib
from pathlib import Path

import pyarrow as pa

from starcast.data.genres import flagged
from starcast.data.reading import File, read_table
from starcast.data.settings import DataSettings
from starcast.data.table import Table
from starcast.errors import StarcastError, require
from starcast.files import cache_folder

PUBLISHED_SPLITS = ("u1", "u2", "u3", "u4", "u5", "ua", "ub")
_RATINGS = ("u.data", "ratings.dat", "ratings.csv")


def read(settings: DataSettings) -> dict[str, Table | File]:
    """Of one archive or folder: the file of ratings, and tables of items, users and test."""
    folder = _folder(Path(settings.path).expanduser() if settings.path else download(settings))
    name = next(name for name in _RATINGS if (folder / name).exists())
    files = {"ratings": name, "items": name.replace("ratings", "movies"), "users": "users.dat"}
    if name == "u.data":
        files |= {"items": "u.item", "users": "u.user"}
        if settings.split in PUBLISHED_SPLITS:
            files |= {"ratings": f"{settings.split}.base", "test": f"{settings.split}.test"}
    ratings = folder / files.pop("ratings")
    tables = {
        role: read_table(folder / file, 2)
        for role, file in files.items()
        if role == "test" or (folder / file).exists()
    }
    if name == "u.data" and "items" in tables:
        tables["items"] = _genres_by_name(tables["items"], read_table(folder / "u.genre", 2))
    return {"ratings": ratings, **tables}


def download(settings: DataSettings) -> Path:
    """The archive in the cache, fetched and checked if it is not there yet."""
    import pooch

    # The address is in the name, so that another address is never answered from the cache.
    name = f"{settings.name}-{zlib.crc32(str(settings.url).encode()):08x}.zip"
    fetch = pooch.HTTPDownloader(progressbar=True)

    def fetch_whole(url: str, file: str, owner: object) -> None:
        fetch(url, file, owner)
        require(zipfile.is_zipfile(file), "what arrived is not a whole zip archive")

    try:
        return Path(
            pooch.retrieve(
                settings.url, settings.sha256, name, cache_folder(), downloader=fetch_whole
            )
        )
    except (OSError, ValueError) as error:
        raise StarcastError(
            f"could not download {settings.url}: {str(error)[:300]}\n"
            f"Get it another way, then add data.path=/path/to/{settings.name}.zip (or its folder), "
            "or set data.url to a mirror."
        ) from error


def _folder(path: Path) -> File:
    """The folder that holds the ratings: `path`, or the only such folder just below it."""
    require(path.exists(), f"data.path: {path} does not exist")
    require(path.is_dir() or zipfile.is_zipfile(path), f"{path} is neither a folder nor a zip")
    root: File = path if path.is_dir() else zipfile.Path(path)
    for level in ([root], [child for child in root.iterdir() if child.is_dir()]):
        found = [folder for folder in level if any((folder / n).exists() for n in _RATINGS)]
        require(len(found) < 2, f"{path} holds several data sets; point data.path at one")
        if found:
            return found[0]
    raise StarcastError(f"{path} holds none of {', '.join(_RATINGS)}")


def _genres_by_name(items: Table, genres: Table) -> Table:
    """100K gives genres as a 0/1 column each, named in a file of their own."""
    names = [name for name in genres.cells(0) if name]
    joined = flagged(names, [items.cells(c) for c in range(5, len(items.columns))])
    columns = [*items.columns[:2], pa.chunked_array([joined])]
    return Table(items.name, columns, ["item", "title", "genres"], items.first_line)
