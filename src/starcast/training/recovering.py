"""A run of format 1 has not kept its ratings, so they are read and split again."""

from pathlib import Path

from starcast.data.catalogue import Catalogue
from starcast.data.ledger import Ledger
from starcast.data.loading import load_dataset
from starcast.errors import require
from starcast.folders import CONFIG, SWEEP
from starcast.inference.ledger_file import NOT_KEPT, describes
from starcast.training.config import compose, quoted
from starcast.training.settings import check


def recovered_ledger(run: Path, catalogue: Catalogue, kept: bool, original: Path | None) -> Ledger:
    require(not kept, f"{run} has kept its ratings; leave --original out")
    require((run / CONFIG).is_file(), NOT_KEPT)
    require(
        original, f"{run} has not kept its ratings: add --original FILE, which it was trained on"
    )
    settings = check(compose([f"from={run / CONFIG}", f"data.path={quoted(str(original))}"]))
    dataset = load_dataset(settings.data, settings.refit == "all")
    ledger = settings.ledger(dataset, (run / SWEEP).exists())
    same = dataset.catalogue.ids == catalogue.ids and describes(ledger, catalogue)
    require(same, f"{original} does not hold the ratings that {run} was trained on")
    return ledger
