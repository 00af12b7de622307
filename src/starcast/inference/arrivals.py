"""Users and items that arrive after training, known by their features alone."""

import logging
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa
import torch

from starcast.data.catalogue import ITEMS, USERS
from starcast.data.columns import listed, plain
from starcast.data.features import cells_of
from starcast.data.genres import genre_key, listed_names
from starcast.data.history import Csr
from starcast.data.joining import keyed
from starcast.data.ledger import SIDES
from starcast.data.reading import Source, table_of
from starcast.data.values import among, distinct_ids
from starcast.errors import require
from starcast.inference.content import write_rows
from starcast.inference.trained import Trained
from starcast.messages import printable
from starcast.models.contracts import DataDescription
from starcast.models.factorization import Factorization
from starcast.models.model import altered, with_rows

log = logging.getLogger("starcast")


def with_arrivals(trained: Trained, side: str, source: Source, text_model: str | None) -> Trained:
    """A copy that also has the rows of this table whose ids are new. They follow the known ones."""
    trained.factorization(f"adding {side}s")
    catalogue, n = trained.catalogue, SIDES.index(side)
    require(
        side in trained.content,
        f"this model has learned nothing from a table of {side}s; train with data.{side}s",
    )
    table, content = table_of(source, 2), trained.content[side]
    joined = keyed(table, side, catalogue.dialect.columns.get(side))
    given = distinct_ids(joined.ids)
    ids = given.filter(~among(given, catalogue.ids[n]))
    cells = cells_of(side, joined, ids)
    cells = {plain(name): own[:-1] for name, own in cells.items()}
    wanted = [own for own in content.schema if own.values]
    for feature in (own for own in wanted if own.model and plain(own.name) in cells):
        advice = f"add --text-model {feature.model}, or pass text_model= in Python"
        require(text_model, f"{feature.name!r} needs the sentence model of the run: {advice}")
    blocks = [
        replace(own, model=own.model and text_model).encode(cells[plain(own.name)])
        if own.values and plain(own.name) in cells
        else None
        for own in content.schema
    ]
    lacking = [own.name for own in wanted if not any(cells.get(plain(own.name), ()))]
    unused = sorted(
        cells.keys() - {"title", "year", "genres", *(plain(own.name) for own in content.schema)}
    )
    told = f"Read {table.name}: {len(ids):,} new {side}s"
    told += f"; {len(given) - len(ids):,} known ones stay as they were" * (len(given) > len(ids))
    told += f"; it lacks {listed(lacking)}" * bool(lacking and len(ids))
    log.info(printable(told + f"; left unused {listed(unused)}" * bool(unused)))

    old = len(catalogue.ids[n])
    rows = torch.arange(old + len(ids) + 1, device=trained.device).clamp(max=old)
    model = with_rows(side, trained.model, rows)
    scorer = cast(Factorization, model.scorer)
    exposure, new = with_rows(side, trained.exposure, rows), np.arange(old, old + len(ids))
    columns: list[object] = [ids, np.zeros(len(ids), int)]
    if n:
        exposure = altered(exposure, evidence=exposure.evidence[rows])
        names = {genre_key(name): name for name in catalogue.genres}
        genres = [
            sorted({names[key] for key in map(genre_key, listed_names(own)) if key in names})
            for own in cells["genres"]
        ]
        years = [int(own) if own else None for own in cells["year"]]
        columns += [cells["title"], years, genres]
        catalogue = replace(
            catalogue, items=pa.concat_tables([catalogue.items, pa.table(columns, schema=ITEMS)])
        )
    else:
        catalogue = replace(
            catalogue, users=pa.concat_tables([catalogue.users, pa.table(columns, schema=USERS)])
        )
    if n:
        described = DataDescription(catalogue, model.head.scale)
        year = [
            catalogue.years.index(own) if own in catalogue.years else len(catalogue.years)
            for own in years
        ]
        scorer.item_year[old:-1] = torch.tensor(year)
        scorer.item_genres[old:-1] = described.item_genres[old:-1]
    values = content(blocks, len(ids))
    write_rows(model, exposure, catalogue, side, new, values, content)
    history = trained.history
    if history and n:
        held = history.held_out
        history = replace(
            history,
            held_out=Csr(held.starts, np.where(held.members == old, old + len(ids), held.members)),
        )
    elif history:
        lists = (
            Csr(np.insert(own.starts, old, [own.starts[old]] * len(ids)), own.members)
            for own in (history.fitted, history.held_out)
        )
        history = replace(history, fitted=next(lists), held_out=next(lists))
    return replace(
        trained, model=model, exposure=exposure, catalogue=catalogue, history=history, ledger=None
    )
