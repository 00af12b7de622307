"""Going on from a trained model, with today's ratings."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from omegaconf import DictConfig

from starcast import parts
from starcast.data.columns import plain
from starcast.data.dataset import Dataset
from starcast.data.ledger import SIDES, Ledger
from starcast.data.values import index_of
from starcast.devices import enough_memory
from starcast.errors import StarcastError, require
from starcast.evaluation.full import evaluate
from starcast.evaluation.lists import Liked
from starcast.files import replacing, require_free
from starcast.folders import CONFIG, require_unclaimed
from starcast.inference.description import OwnParts
from starcast.inference.ledger_file import NOT_KEPT
from starcast.inference.ranking import fitted_items
from starcast.inference.revising import News, Revision, revise
from starcast.inference.store import load_model
from starcast.inference.trained import Trained
from starcast.messages import printable
from starcast.models.factorization import Factorization
from starcast.models.model import RatingModel, altered, with_rows
from starcast.models.time_terms import WindowBias
from starcast.solvers.base import Start
from starcast.training import stages
from starcast.training.building import check_compatible
from starcast.training.direct import configure, fit_dataset, stored_settings, with_own_parts
from starcast.training.recovering import recovered_ledger
from starcast.training.run import Run, announce, save_config
from starcast.training.settings import Settings, check

log = logging.getLogger("starcast")

FORECAST_USERS = 1000  # whose lists are scored


class Prepared(NamedTuple):
    config: DictConfig
    settings: Settings
    dataset: Dataset
    start: Start | None


def _configured(
    trained: Trained, ledger: Ledger, own: OwnParts, text_model: str | None, more: dict[str, Any]
) -> tuple[DictConfig, Settings]:
    stored = ledger.settings
    given = {"model": own.scorer, "head": own.head, "solver": None, "exposure": None}
    chosen = stored_settings(stored, given)
    if lost := [group for group, code in given.items() if not code and group not in chosen]:
        require(not {"model", "head"} & {*lost}, f"pass the model's own {lost[0]} again")
        log.warning(f"A stored name runs no code, so the default {' and '.join(lost)} is used")
    require(
        text_model or not stored["data.text_model"],
        f"the run has a sentence model: add --text-model {stored['data.text_model']}, or pass "
        "text_model= in Python",
    )
    require(stored["data.text_model"] or not text_model, "the run has no sentence model")
    chosen |= {key: stored[key] for key in ("list_users", "data.split", "data.columns.weight")}
    chosen |= {f"data.features.{plain(k)}": v for k, v in stored["data.features"].items()}
    chosen |= {"data": "file", "data.text_model": text_model, "refit": None}
    if not trained.model.head.scale.rated:
        chosen |= {"data.columns.rating": False, "sweep.objective": "val/ndcg@10"}
    if own.head:
        chosen["head"] = parts.locate(own.head) if isinstance(own.head, str) else own.head
    chosen, own = with_own_parts(
        chosen | {"trainer.accelerator": trained.device.type} | more, own.scorer
    )
    return (config := configure(chosen)), check(config, own)


def _moved(trained: Trained, dataset: Dataset) -> tuple[RatingModel, list[np.ndarray]]:
    """The model and its counts in the data set's rows. A new one copies the unknown one."""
    model, catalogue, counts = trained.model.without_pairs(), trained.catalogue, []
    for side, old, new, before in zip(
        SIDES, catalogue.ids, dataset.catalogue.ids, catalogue.row_counts, strict=True
    ):
        rows = np.append(index_of(new, old), len(old))
        model = with_rows(side, model, torch.from_numpy(rows).to(trained.device))
        counts.append(before[rows])
    # Both lists of ids are sorted, so the windows of the users who stay keep their order.
    place = torch.tensor(index_of(catalogue.ids[0], dataset.user_ids), device=trained.device).long()
    windows = cast(Factorization, model.scorer).window_biases
    for number, own in enumerate(cast(list[WindowBias], list(windows))):
        user = (own.keys + (1 << 31) - 1) >> 32
        stays = place[user] < len(dataset.user_ids)
        keys = own.keys + ((place[user] - user) << 32)
        windows[number] = altered(own, keys=keys[stays], effect=own.effect[stays])
    return model, counts


def _forecast(trained: Trained, revision: Revision, lists: bool) -> dict[str, float]:
    """The old model's metrics on the new ratings."""
    rows, catalogue = revision.unseen, trained.catalogue
    found = evaluate(trained.model, catalogue, rows, "forecast").metrics
    if lists:
        liked = Liked(rows, catalogue, trained.model.head.scale, FORECAST_USERS)
        found |= liked.metrics(trained, fitted_items(trained), "forecast")
    return found


def prepare(
    trained: Trained, ledger: Ledger, news: News, own: OwnParts, text_model: str | None, **more: Any
) -> Prepared:
    config, settings = _configured(trained, ledger, own, text_model, more)
    revision, start = revise(trained, ledger, news, settings.data), None
    dataset = revision.dataset
    if len(revision.unseen):
        forecast = _forecast(trained, revision, settings.list_users != 0)
        dataset = replace(dataset, forecasts=[*dataset.forecasts, forecast])
    check_compatible(settings, dataset, trained.device)
    if settings.starts_warm:
        model, before = _moved(trained, dataset)
        start = Start.of(model, before, dataset.catalogue.row_counts, revision.kept, revision.added)
    elif trained.model.head.scale.rated:
        log.info("This model and solver cannot start warm, so they are fitted afresh")
    return Prepared(config, settings, dataset, start)


def update_model(trained: Trained, news: News, own: OwnParts, text_model: str | None) -> Trained:
    if not trained.ledger:
        raise StarcastError(NOT_KEPT)
    _, settings, dataset, start = prepare(trained, trained.ledger(), news, own, text_model)
    log.info(printable(dataset.summary()))
    return fit_dataset(settings, dataset, start)


def update_run(
    run: Path,
    out: Path,
    news: News,
    device: torch.device,
    own: OwnParts,
    text_model: str | None,
    original: Path | None,
    progress: bool,
) -> Run:
    """The new run appears whole, or not at all."""
    require_free(out)
    require_unclaimed(out)
    require(not out.resolve().is_relative_to(run.resolve()), f"choose a folder outside {run}")
    trained = load_model(run, device, own)
    if trained.ledger and not original:
        ledger = trained.ledger()
    else:
        ledger = recovered_ledger(run, trained.catalogue, bool(trained.ledger), original)
    more = {"logger": "tensorboard", "trainer.progress": progress}
    config, settings, dataset, start = prepare(trained, ledger, news, own, text_model, **more)
    del trained, ledger
    announce(settings, dataset, device, out / "tensorboard")
    with replacing(out) as draft, enough_memory(settings.economy):
        for group in ("model", "head"):
            if config[group].get(parts.TARGET) == "given":
                config[group][parts.TARGET] = getattr(settings, group).name
        save_config(config, draft / CONFIG)
        stages.train(settings, dataset, draft, None, device, start).save(draft)
    return Run.read(out, settings)
