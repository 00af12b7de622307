"""Tables for the terminal."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from starcast.messages import printable

if TYPE_CHECKING:
    from starcast.inference.explaining import Explanation

_FORMATS = {"loglik": "{:.1f}", "aic": "{:.1f}", "lr": "{:.1f}", "df": "{:.0f}", "p": "{:.2g}"}


def metrics_table(metrics: Mapping[str, Any]) -> str:
    """Keys like test/rmse and test/known/rmse, as rows of metrics under columns of sets."""
    columns: dict[str, dict[str, str]] = {}
    for key, value in metrics.items():
        part, _, name = key.rpartition("/")
        if part and not part.startswith("worth/"):
            columns.setdefault(part, {})[name] = (
                f"{value:{',' if isinstance(value, int) else '.4f'}}"
            )
    return pd.DataFrame(columns).to_string(na_rep="", col_space=10) if columns else ""


def explanation_text(explanation: "Explanation") -> str:
    """The terms, and the distribution as bars."""
    terms = explanation.terms.assign(term=explanation.terms["term"].map(printable))
    width = terms["term"].str.len().max()
    lines = [
        f"Predicted rating: {explanation.prediction:.2f}",
        "",
        f"{'term':{width}}   score  rating so far",
    ]
    lines += [f"{t:{width}}  {s:+.3f}  {r:.2f}" for t, s, r in terms.itertuples(index=False)]
    lines += ["", "rating  chance"] * bool(len(explanation.probabilities))
    for level, chance in explanation.probabilities.items():
        name = f"{level:>6}" if isinstance(level, str) else f"{level:6g}"
        lines.append(f"{name}  {chance:6.1%}  {'#' * round(40 * chance)}")
    return "\n".join(lines)


def analysis_table(table: pd.DataFrame) -> str:
    """The comparisons of a study, columns like lr_vs_pearson, each get a table of their own."""

    def aligned(part: pd.DataFrame) -> str:
        name = part.columns[0]
        left = f"{{:<{max(part[name].str.len().max(), len(name))}}}".format
        shown = part.rename(columns={name: left(name)})
        formats = {left(name): left} | {k: v.format for k, v in _FORMATS.items()}
        return shown.to_string(index=False, formatters=formats, float_format="{:.6f}".format)

    parts = [aligned(table[[name for name in table if "_vs_" not in name]])]
    for other, title in (("pearson", "the Pearson pair"), ("previous_k", "the k before")):
        if (own := table.filter(like=f"_vs_{other}").dropna()).size:
            own = table[["blocks", "k"]].join(
                own.rename(columns=lambda n: n.partition("_vs_")[0]), how="inner"
            )
            parts.append(
                f"Against {title}: change in RMSE, and likelihood-ratio test\n{aligned(own)}"
            )
    return "\n\n".join(parts)


def comparison_text(table: pd.DataFrame, settings: pd.DataFrame, rows: str) -> str:
    formats = dict.fromkeys(("difference", "low", "high"), "{:+.4f}".format)
    shown = table.assign(metric=table.metric.mask(table.metric.duplicated(), ""))
    lines = [
        f"Each run less {table.run.iloc[0]}, on {rows}. Intervals are 95%.\n",
        shown.to_string(index=False, na_rep="", formatters=formats, float_format="{:.4f}".format),
        f"\n{settings.to_string(index=False)}" if len(settings) else "\nNo setting differs.",
    ]
    return printable("\n".join(lines))
