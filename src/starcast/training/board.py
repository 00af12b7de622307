"""What goes to TensorBoard besides the metric curves."""

import re
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from starcast.data.scale import Scale
from starcast.evaluation.full import Evaluation
from starcast.inference.catalogue import Catalogue
from starcast.inference.trained import Trained
from starcast.models.factorization import Factorization
from starcast.report import figures
from starcast.training.module import RatingModule

HISTOGRAMS = 8  # of each parameter, over a fit
HISTOGRAM_VALUES = 1 << 15
PROJECTED_ITEMS = 3000


class ParameterLog(Callback):
    """Cutpoints every epoch, and a few histograms of every learned table."""

    def __init__(self, module: RatingModule, writer: SummaryWriter) -> None:
        self.module, self.writer = module, writer

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        model, done, epochs = (
            self.module.model,
            trainer.current_epoch + 1,
            self.module.solver.epochs,
        )
        with self.module.stopwatch.timing("log"):
            if model.head.scale.levels:
                values = model.head.scale.values
                for low, high, cut in zip(
                    values, values[1:], model.head.cutpoints().tolist(), strict=False
                ):
                    self.writer.add_scalar(f"cutpoints/{low:g}_{high:g}", cut, done)
            if done == 1 or (epochs - done) % -(-epochs // HISTOGRAMS) == 0:
                for name, table in model.scorer.named_parameters():
                    if table.requires_grad and table.numel():
                        sample = table[:: -(-table.numel() // HISTOGRAM_VALUES)].cpu().numpy()
                        self.writer.add_histogram(f"parameters/{name}", sample, done, bins=48)


def log_summary(
    writer: SummaryWriter, settings: Mapping[str, Any], metrics: Mapping[str, float]
) -> None:
    """One row of the HParams table. `add_hparams` would put it in a run apart from the curves."""
    shown = {k: v if isinstance(v, int | float) else str(v) for k, v in settings.items()}
    final = {f"final/{name.replace('/', '_')}": value for name, value in metrics.items()}
    for summary in hparams(shown, final):
        writer._get_file_writer().add_summary(summary)
    for name, value in final.items():
        writer.add_scalar(name, value, 0)


def log_figures(
    writer: SummaryWriter,
    scale: Scale,
    catalogue: Catalogue,
    evaluation: Evaluation,
    prefix: str,
    step: int,
) -> None:
    counts = catalogue.counts(evaluation.ratings)
    drawn = {
        "confusion": figures.confusion(evaluation, scale),
        "error_by_activity": figures.error_by_activity(evaluation, counts),
    }
    if evaluation.reliability is not None:
        drawn["reliability"] = figures.reliability(evaluation.reliability, scale)
    for name, figure in drawn.items():
        writer.add_image(f"{prefix}/{name}", figures.pixels(figure), step, dataformats="HWC")


def log_projection(writer: SummaryWriter, trained: Trained) -> None:
    """The factors of the most rated items, labelled."""
    scorer, counts = trained.model.scorer, trained.catalogue.row_counts[1]
    if not isinstance(scorer, Factorization) or scorer.rank < 2:
        return
    rows = np.argsort(-counts, kind="stable")[: min(PROJECTED_ITEMS, np.count_nonzero(counts))]
    factors, labels = scorer.item_factors, []
    for row, item in zip(rows, trained.catalogue.items.take(rows).to_pylist(), strict=True):
        genres = item["genres"]
        cells = (item["title"] or item["id"], "|".join(genres), *(genres[:1] or [""]), item["id"])
        # The file is tab-separated and has no quoting.
        labels.append(
            [re.sub(r"[\x00-\x1f\x7f]", " ", cell) or "-" for cell in cells] + [counts[row]]
        )
    header = ["title", "genres", "first genre", "item", "ratings"]
    with redirect_stdout(None):  # it prints a warning on replacing those from before a resume
        writer.add_embedding(factors[rows], labels, tag="item_factors", metadata_header=header)
