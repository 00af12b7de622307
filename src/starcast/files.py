"""Writing files and folders so that they are never seen half-written."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starcast.errors import require


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; on success it takes the place of `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    try:
        yield (draft := scratch / target.name)
        if draft.is_dir() and target.is_dir():
            target.rename(scratch / f"{target.name}.old")
        draft.replace(target)
    finally:
        shutil.rmtree(scratch)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=2) + "\n")


def require_distinct(output: Path | None, source: Path) -> None:
    """Refuse an output that is the input, or a folder."""
    require(not output or output.resolve() != source.resolve(), f"-o would overwrite {source}")
    require(not output or not output.is_dir(), f"-o {output} is a folder")
