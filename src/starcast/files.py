"""Writing files and folders so that they are never seen half-written."""

import json
import shutil
import tempfile
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starcast.errors import require

_PARTIAL = ".partial-"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; on success it takes the place of `target`."""
    if target.is_char_device() or target.is_fifo():  # such as /dev/stdout
        yield target
        return
    target = target.resolve() if target.is_symlink() else target
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=target.parent))
    try:
        yield (draft := scratch / target.name)
        if draft.is_dir() and target.is_dir():
            target.rename(scratch / f"{target.name}.old")
        draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror or error}") from error
    finally:
        if (old := scratch / f"{target.name}.old").exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(scratch)


def contents(folder: Path) -> set[str]:
    """The names in a folder, without the drafts that a killed process left."""
    return {path.name for path in folder.glob("*") if not path.name.startswith(_PARTIAL)}


def remove_drafts(folder: Path) -> None:
    for draft in list(folder.rglob(f"{_PARTIAL}*")):
        shutil.rmtree(draft, ignore_errors=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=2) + "\n")


def require_distinct(output: Path | None, *inputs: Path | None) -> None:
    """Refuse an output that is a folder, or one of the inputs."""
    if output is None or not output.exists():
        return
    require(not output.is_dir(), f"-o {output} is a folder")
    for source in inputs:
        same = source and source.exists() and output.samefile(source)
        require(not same, f"-o would overwrite {source}")


def require_free(folder: Path, replaceable: Collection[str] = ()) -> None:
    """Refuse to write a folder over anything but these files."""
    require(not folder.is_file(), f"{folder} is a file")
    require(contents(folder) <= set(replaceable), f"{folder} is not empty: choose another folder")
    require(folder.resolve() != Path.cwd(), "choose a folder other than the current one")


def folder_for(out: str | None) -> Path:
    """The folder that `out=` names, or a new name under runs/."""
    if out:
        return Path(out).expanduser()
    return Path("runs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:4]}")
