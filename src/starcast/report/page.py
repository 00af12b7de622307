"""A self-contained HTML page of sections. All text is escaped, and it has no scripts."""

import base64
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from starcast.messages import printable
from starcast.report.charts import render


@dataclass(frozen=True)
class Section:
    title: str
    text: list[str]
    figures: list[Figure] = field(default_factory=list)
    tables: list[pd.DataFrame] = field(default_factory=list)
    wide: bool = False  # one figure or table a line


def _source(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(render(figure, "svg")).decode()


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if pd.isna(value) else f"{value:,.3f}" if isinstance(value, float) else f"{value:,}"


def page(title: str, facts: dict[str, str], sections: list[Section], notes: list[str]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"source": _source, "cell": _cell}
    template = environment.from_string((files("starcast.report") / "page.html").read_text())
    return printable(template.render(title=title, facts=facts, sections=sections, notes=notes))
