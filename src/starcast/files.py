"""Writing files and folders so that they are never seen half-written."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from starcast.errors import require

# A draft is a folder of: `lock`, which its writer holds; `new/NAME`; and briefly `old/NAME`.
_PARTIAL = ".partial-"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; on success it takes the place of `target`."""
    if target.is_char_device() or target.is_fifo():  # such as /dev/stdout
        yield target
        return
    target = target.resolve() if target.is_symlink() else target
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(target.parent)
    scratch = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=target.parent))
    try:
        with FileLock(scratch / "lock"):
            for part in ("old", "new"):
                (scratch / part).mkdir()
            yield (draft := scratch / "new" / target.name)
            if draft.is_dir() and target.is_dir():
                target.rename(scratch / "old" / target.name)
            draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror or error}") from error
    finally:
        _discard(scratch)


def _discard(scratch: Path) -> None:
    """Remove a draft. What it had moved aside, and not yet replaced, goes back."""
    for old in scratch.glob("old/*"):
        if not (scratch.parent / old.name).exists():
            old.rename(scratch.parent / old.name)
    shutil.rmtree(scratch, ignore_errors=True)


def _remove_abandoned(folder: Path) -> None:
    """A draft whose lock is free has lost its writer to a kill."""
    for new in folder.glob(f"{_PARTIAL}????????/new"):
        with suppress(OSError):  # in use, or another user's
            with FileLock(new.parent / "lock", timeout=0):
                pass
            _discard(new.parent)


def contents(folder: Path) -> set[str]:
    """The names in a folder, without the drafts that a killed process left."""
    return {path.name for path in folder.glob("*") if not path.match(f"{_PARTIAL}????????")}


def remove_drafts(folder: Path) -> None:
    """For a folder that no other process is writing to."""
    for draft in list(folder.rglob(f"{_PARTIAL}????????")):
        _discard(draft)


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("STARCAST_CACHE") or pooch.os_cache("starcast"))


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=2) + "\n")


def require_free(folder: Path, replaceable: Collection[str] = ()) -> None:
    """Refuse to write a folder over anything but these files."""
    require(not folder.is_file(), f"{folder} is a file")
    require(contents(folder) <= set(replaceable), f"{folder} is not empty: choose another folder")
    require(folder.resolve() != Path.cwd(), "choose a folder other than the current one")
