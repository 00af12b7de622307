"""Tables for the terminal."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from starcast.inference.explaining import Explanation
from starcast.messages import printable


def metrics_table(metrics: Mapping[str, Any]) -> str:
    """Keys like test/rmse and test/known/rmse, as rows of metrics under columns of sets."""
    columns: dict[str, dict[str, str]] = {}
    for key, value in metrics.items():
        part, _, name = key.rpartition("/")
        if part:
            columns.setdefault(part, {})[name] = (
                f"{value:{',' if isinstance(value, int) else '.4f'}}"
            )
    return pd.DataFrame(columns).to_string(na_rep="", col_space=10) if columns else ""


def explanation_text(explanation: Explanation) -> str:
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
        lines.append(f"{level:6g}  {chance:6.1%}  {'#' * round(40 * chance)}")
    return "\n".join(lines)
