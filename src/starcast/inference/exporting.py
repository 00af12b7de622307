"""A model in a form to hand on: the model folder, ONNX, or Parquet tables."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from starcast.data import contexts
from starcast.errors import require
from starcast.files import replacing, require_free
from starcast.folders import require_unclaimed
from starcast.inference.checkpoint import load_checkpoint, read_checkpoint
from starcast.inference.description import OwnParts, describe
from starcast.inference.privacy import without_history, without_users
from starcast.inference.store import load_model, save_model
from starcast.inference.trained import Trained
from starcast.messages import learn_the_rest
from starcast.models.factorization import Factorization

log = logging.getLogger("starcast")
FORMATS = ("model", "onnx", "parquet")


def export(
    source: Path, folder: Path, form: str, with_history: bool, items_only: bool, own: OwnParts
) -> None:
    """`source` is a checkpoint, a run or a model folder. `folder` must be new or empty."""
    require(form in FORMATS, f"the format must be one of {', '.join(FORMATS)}, not {form!r}")
    require(not (with_history and items_only), "--items-only leaves no user to have a history")
    require_free(folder)
    require_unclaimed(folder)
    cpu = torch.device("cpu")
    if source.is_file():
        trained = Trained.finish(*load_checkpoint(source, read_checkpoint(source), own), cpu)
    else:
        trained = load_model(source, cpu, own)
    if source.is_file() and not trained.history:
        log.warning(f"{source} is away from its run: no titles, and lists go by popularity")
    require(trained.history or not with_history, f"{source} has no history to include")
    if (share := trained.share() or 1) < 1:
        log.info(learn_the_rest(share, source if trained.ledger else "RUN"))
    trained = replace(trained, ledger=None)
    if items_only:
        trained = without_users(trained)
    if form == "model":
        save_model(folder, trained if with_history else without_history(trained))
        return
    whole = getattr(trained.model.scorer, "holds_ratings", False)
    require(not whole, f"this model consists of its training ratings, and has no {form} form")
    with replacing(folder) as draft:
        draft.mkdir()
        if form == "onnx":
            from starcast.inference.graphs import write_lists, write_pairs

            log.info("Tracing the graphs, which takes about ten seconds")
            plain = without_history(trained)
            write_lists(plain, draft / "recommend.onnx")
            if trained.model.head.scale.rated:
                shown = trained if with_history else plain
                write_pairs(shown.timeless.without_pairs(), draft / "model.onnx")
        tables = _parameters(trained, with_history) if form == "parquet" else _id_tables(trained)
        if trained.model.context:
            tables["contexts"] = _contexts(trained)
        if with_history:
            tables["history"] = _history(trained)
        for name, table in tables.items():
            pq.write_table(table, draft / f"{name}.parquet")
        (draft / "head.json").write_text(json.dumps(_head(trained), indent=2))


def _id_tables(trained: Trained) -> dict[str, pa.Table]:
    """Each side's ids and their indices, with a last row, whose id is null, for unknown ones."""
    tables = {}
    for side in ("users", "items"):
        table = getattr(trained.catalogue, side)
        table = pa.concat_tables([table, pa.Table.from_pylist([{"ratings": 0}], table.schema)])
        tables[side] = table.add_column(0, "index", pa.array(range(len(table))))
    return tables


def _parameters(trained: Trained, with_history: bool) -> dict[str, pa.Table]:
    scorer, catalogue = trained.factorization("Parquet"), trained.catalogue
    require(type(scorer) is Factorization, "Parquet needs model=factorization")
    plain, tables, head = scorer.timeless(), _id_tables(trained), trained.model.head
    for side in ("user", "item"):
        columns = {"bias": getattr(plain, f"{side}_bias")}
        if side == "item":
            columns["own_bias"] = scorer.item_bias
        if plain.uncertainty:
            columns |= {n: getattr(plain.uncertainty, f"{side}_{n}") for n in ("noise", "variance")}
            columns["doubt"] = columns.pop("variance")
            if side == "user" and trained.model.context:
                columns["doubt"] = columns["doubt"] + trained.model.context.pair_variance
        elif "noise" not in head.facts() and head.noise != 1:  # else head.json gives it
            noise = head.noise.square() if side == "user" else 1
            columns["noise"] = torch.ones_like(columns["bias"]) * noise
            columns["doubt"] = torch.zeros_like(columns["bias"])
        wide = {"cutpoint": getattr(head, f"{side}_cutpoints", None)}
        if side == "item":
            wide |= {"watch": trained.exposure.item_factors, "evidence": trained.exposure.evidence}
        elif with_history:
            wide["watch"] = trained.exposure.user_factors
        if context := trained.model.context:
            wide["context"] = context.get_buffer(f"{side}_effect")[:, context.slot[1:]]
        for name, table in (wide | {"factor": getattr(plain, f"{side}_factors")}).items():
            if table is not None:
                columns |= {f"{name}_{n + 1}": column for n, column in enumerate(table.T)}
        ids = tables[f"{side}s"]
        ids = dict(zip(ids.column_names, ids.columns, strict=True))
        tables[f"{side}s"] = pa.table(ids | {name: own.numpy() for name, own in columns.items()})
    years = {"year": pa.array(catalogue.years, pa.int32()), "bias": scorer.year_bias.numpy()}
    genres = {"genre": pa.array(catalogue.genres, pa.string()), "bias": scorer.genre_bias.numpy()}
    features = {"features": _features(trained)} if trained.content else {}
    return tables | {"years": pa.table(years), "genres": pa.table(genres)} | features


def _features(trained: Trained) -> pa.Table:
    """The content model: what each value adds to a new row's bias, and to its factors."""
    parts, rank = [], trained.factors()[0].shape[1]
    for side, content in trained.content.items():
        rows = [("", "", ""), *((f.name, f.kind, v) for f in content.schema for v in f.values)]
        columns = dict(zip(("feature", "kind", "value"), zip(*rows, strict=True), strict=True))
        slopes = torch.cat([content.intercept[None], content.slopes]).T.numpy()
        numbers = dict(
            zip(["bias", *(f"factor_{n + 1}" for n in range(rank))], slopes, strict=False)
        )
        parts.append(pa.table({"side": [side] * len(rows)} | columns | numbers))
    return pa.concat_tables(parts)


def _contexts(trained: Trained) -> pa.Table:
    assert trained.model.context is not None
    names, values = zip((None, None), *contexts.labels(trained.catalogue.contexts), strict=True)
    bias = trained.model.context.own.numpy()
    return pa.table({"index": range(len(bias)), "context": names, "value": values, "bias": bias})


def _history(trained: Trained) -> pa.Table:
    history = trained.history
    assert history is not None
    users, items = trained.catalogue.ids
    owners = pa.concat_arrays([users, pa.nulls(1, users.type), history.strangers])
    parts = []
    for lists, held in ((history.fitted, False), (history.held_out, True)):
        known = lists.members < len(items)
        pairs = {
            "user": owners.take(lists.owners()[known]),
            "item": items.take(lists.members[known]),
        }
        parts.append(pa.table(pairs | {"held_out": pa.repeat(held, int(known.sum()))}))
    return pa.concat_tables(parts)


def _head(trained: Trained) -> dict[str, object]:
    name = describe(trained.model, trained.catalogue)["head"]
    words = {"words": levels} if (levels := trained.catalogue.dialect.levels) else {}
    return (
        {"head": name, "high": trained.model.head.scale.liked} | words | trained.model.head.facts()
    )
