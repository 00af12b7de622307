"""Tables for the terminal."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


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
