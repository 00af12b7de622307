"""Which files belong to a run, a model or an analysis, so that nothing else replaces them."""

import json
import zlib
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from starcast.errors import require
from starcast.files import write_json

DESCRIPTION, HISTORY, LEDGER = "model.json", "history.safetensors", "ratings.npz"
MODEL_FILES = (
    DESCRIPTION,
    "parameters.safetensors",
    "users.parquet",
    "items.parquet",
    HISTORY,
    LEDGER,
)
CONFIG, SWEEP, MULTIRUN = "config.yaml", "sweep.json", "multirun.yaml"
HEADING = "# Starcast settings; reuse them with `starcast train from=FILE`."
ANALYSES = ".analyses.json"  # the checksum of each file that an analysis has written
OUTPUTS = {
    "explore": ("report.html",),
    "baselines": ("baselines.csv", "penalty.png", "genres.png"),
    "study": ("study.csv", "study.png", "folds.csv", "coefficients.csv", "coefficients.png"),
}

CHECKPOINT_FILES = ("last.ckpt", "best.ckpt", "items.parquet", HISTORY)
BOARD_FILES = ("events.out.tfevents.*", "projector_config.pbtxt", "00000/item_factors/*.tsv")
_RUN_FILES = (
    *(CONFIG, SWEEP, LEDGER, ".lock", "metrics.json", "leaderboard.csv", "winner.yaml", "study.db"),
    *("model", "checkpoints", "tensorboard"),
    *(f"model/{name}" for name in MODEL_FILES),
    *(f"checkpoints/{stage}{name}" for stage in ("", "refit/") for name in CHECKPOINT_FILES),
    *(f"*/{name}" for name in BOARD_FILES),
)


def is_model(folder: Path) -> bool:
    return all((folder / name).is_file() for name in MODEL_FILES[:2])


def marker(folder: Path) -> str | None:
    """The file that shows a folder to be a sweep or a run. Any project may have a config.yaml."""
    if (folder / SWEEP).is_file():
        return SWEEP
    if (folder / MULTIRUN).is_file():
        return MULTIRUN
    if (folder / CONFIG).is_file() and (folder / CONFIG).read_bytes().startswith(HEADING.encode()):
        return CONFIG
    return None


def remove(folder: Path, patterns: Iterable[str]) -> None:
    """Delete a run's own files from one of its folders, and leave anyone else's."""
    for file in [file for pattern in patterns for file in folder.glob(pattern)]:
        file.unlink()


def require_unclaimed(output: Path) -> None:
    """Refuse a path that a run or a model keeps for itself."""
    path = output.resolve()
    owners = [path.parent] * (path.name in MODEL_FILES and is_model(path.parent))
    for folder in path.parents:
        inside = path.relative_to(folder).as_posix()
        if any(fnmatch(inside, pattern) for pattern in _RUN_FILES) and marker(folder):
            owners.append(folder)
    require(
        not owners, f"{output} would overwrite a file of the run or model in {owners and owners[0]}"
    )


def require_distinct(output: Path | None, *inputs: Path | None) -> None:
    """Refuse an output that is a folder, one of the inputs, or a run's own file."""
    if output is None:
        return
    require(not output.is_dir(), f"{output} is a folder")
    require_unclaimed(output)
    for source in inputs:
        same = source and source.exists() and output.exists() and output.samefile(source)
        require(not same, f"the output would overwrite {source}")


def _analysed(folder: Path) -> dict[str, list[int]]:
    """The files that analyses have written here, each with the checksums that it may have."""
    return json.loads((folder / ANALYSES).read_text()) if (folder / ANALYSES).is_file() else {}


def require_analysed(folder: Path, names: Iterable[str], inputs: Iterable[Path]) -> None:
    """An analysis replaces only what an analysis wrote, and nobody has changed since."""
    known = _analysed(folder)
    for name in names:
        require_distinct(path := folder / name, *inputs)
        require(
            not path.exists() or zlib.crc32(path.read_bytes()) in known.get(name, []),
            f"{path} was not written by this command, or has been changed: move it, or choose "
            "another out=",
        )


def record_analysed(folder: Path, name: str, content: bytes) -> None:
    """Called before the file is replaced, so the record is true on both sides of a kill."""
    known = _analysed(folder)
    before = [zlib.crc32((folder / name).read_bytes())] if (folder / name).exists() else []
    write_json(folder / ANALYSES, known | {name: [*before, zlib.crc32(content)]})
