"""Taking a folder for a run, without harming what is in it."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from starcast.errors import Lost, StarcastError, require
from starcast.files import contents, remove_drafts
from starcast.folders import ANALYSES, CONFIG, OUTPUTS, marker, require_unclaimed

log = logging.getLogger("starcast")
_HARMLESS = {".lock", ANALYSES, *(name for names in OUTPUTS.values() for name in names)}


def require_unused(folder: Path, resume: bool, kind: str) -> None:
    """A folder must be empty, or be resumed and hold the marker of a run of this `kind`."""
    require(not folder.is_file(), f"out={folder} is a file")
    require_unclaimed(folder)
    if contents(folder) - _HARMLESS:
        # A model without checkpoints could only be replaced.
        whole = (
            kind != CONFIG or (folder / "checkpoints").exists() or not (folder / "model").exists()
        )
        ours = marker(folder) == kind and whole
        advice = "choose another out=" + ", or add resume=true to continue it" * ours
        require(ours and resume, f"{folder} is not empty: {advice}")


@contextmanager
def claimed(folder: Path, resume: bool, kind: str) -> Iterator[None]:
    """Hold the folder against other runs."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            # Hydra may have written here since the folder was found empty; so may another run.
            if marker(folder):
                require_unused(folder, resume, kind)
            remove_drafts(folder)
            yield
    except Timeout as error:
        raise StarcastError(f"another run is using {folder}") from error


@contextmanager
def continuable(folder: Path) -> Iterator[None]:
    """If a run that has begun is interrupted or out of disk, say how to continue."""
    try:
        yield
    except (KeyboardInterrupt, OSError, Lost):
        if marker(folder):
            words = f"out={shlex.quote(str(folder))} resume=true"
            log.info(f"To continue, repeat the command with {words}")
        raise
