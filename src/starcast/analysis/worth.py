"""The report's section on features: how much of the mean ratings each column explains."""

import numpy as np
import pandas as pd

from starcast.data.dataset import Dataset
from starcast.data.features import NAMED
from starcast.models.effects import EffectFitter
from starcast.report import charts
from starcast.report.page import Section

PENALTY = 5.0


def feature_section(dataset: Dataset) -> list[Section]:
    """None if the tables hold no more than years and genres, which have sections of their own."""
    sides = dataset.users.columns, dataset.items.columns
    if all(own.name in NAMED for features in sides for own in features.schema):
        return []
    import torch  # which is slow to import

    from starcast.models.content import Content

    effects, rows = (
        EffectFitter(dataset.train, dataset.user_rows, dataset.items).item_and_user(PENALTY),
        [],
    )
    for side, features, counts in zip(
        ("user", "item"), sides, dataset.catalogue.row_counts, strict=True
    ):
        bias = torch.from_numpy(getattr(effects, side).astype(np.float32))[:, None]
        if content := Content.fit(features, counts, [(bias, bias)]):
            shares = zip(features.schema, content.worth[:, 0].tolist(), strict=True)
            rows += [(f"{side} {own.name}", own.kind, share) for own, share in shares]
    table = pd.DataFrame(rows, columns=["Column", "Kind", "Share explained"])
    table = table.sort_values("Share explained", ascending=False, kind="stable")
    text = (
        "How much of the differences between the items' mean ratings, or the users', each column "
        "explains for those that were held out. A column may still say much of taste."
    )
    shown = table.set_index("Column")["Share explained"][:30].iloc[::-1]
    return (
        [
            Section(
                "Features",
                [text],
                [charts.bars(shown, "What each column is worth", "share")],
                [table],
            )
        ]
        if rows
        else []
    )
