"""Where an analysis puts its files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from starcast.data.settings import DataSettings
from starcast.files import replacing
from starcast.folders import OUTPUTS, record_analysed, require_analysed
from starcast.inference.output import write_table
from starcast.report.charts import render


@dataclass(frozen=True)
class Analysis:
    """The files written, the main table, and what it comes to in words."""

    folder: Path
    files: list[Path]
    table: pd.DataFrame
    verdict: str = ""


def output_folder(command: str, out: str, data: DataSettings) -> Path:
    """It may hold a run, or other analyses."""
    require_analysed(folder := Path(out), OUTPUTS[command], data.files)
    return folder


def save(folder: Path, outputs: Mapping[str, pd.DataFrame | Figure | str | None]) -> list[Path]:
    """Write each output under its name, unless it is None."""
    written = {name: output for name, output in outputs.items() if output is not None}
    require_analysed(folder, written, [])
    for name, output in written.items():
        with replacing(folder / name) as draft:
            if isinstance(output, pd.DataFrame):
                write_table(output, draft)
            else:
                draft.write_bytes(
                    output.encode() if isinstance(output, str) else render(output, "png")
                )
            record_analysed(folder, name, draft.read_bytes())
    return [folder / name for name in written]
