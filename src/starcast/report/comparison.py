"""The page of `starcast compare`."""

import pandas as pd

from starcast.report import charts
from starcast.report.page import Section, page

_BANDS = {
    "user activity": "By the user's number of training ratings in the first run.",
    "item popularity": "By the item's number of training ratings in the first run.",
    "new ids": "By which of the pair has no training rating in the first run.",
}


def _shown(table: pd.DataFrame, *first: str) -> pd.DataFrame:
    def text(form: str, name: str) -> pd.Series:
        return table[name].map(form.format, na_action="ignore").fillna("").astype(str)

    interval = (text("{:+.4f}", "low") + " to " + text("{:+.4f}", "high")).where(
        table.low.notna(), ""
    )
    columns = {"value": text("{:.4f}", "value"), "difference": text("{:+.4f}", "difference")}
    return table[[*first, "run"]].assign(**columns, interval=interval, verdict=table.verdict)


def comparison_page(
    table: pd.DataFrame, groups: pd.DataFrame, settings: pd.DataFrame, rows: str
) -> str:
    first = table.run.iloc[0]
    told = f"Each run less {first}, on {rows}. The 95% intervals are from a bootstrap over users."
    sections = [Section("Metrics", [told], tables=[_shown(table, "metric")], wide=True)]
    for by, text in _BANDS.items() if len(groups) else ():
        if len(own := groups[groups.by == by]):
            figure = charts.differences(own[own.run != first], f"RMSE by {by}")
            sections.append(
                Section(
                    by.capitalize(), [text], [figure], [_shown(own, "group", "rows")], wide=True
                )
            )
    text = "These settings differ." if len(settings) else "No setting differs."
    sections.append(Section("Settings", [text], tables=[settings][: len(settings)], wide=True))
    return page("Runs compared", {"Runs": str(table.run.nunique()), "Against": first}, sections, [])
