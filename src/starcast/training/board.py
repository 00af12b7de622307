"""What goes to TensorBoard besides the metric curves."""

import re
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from starcast.data.catalogue import Catalogue
from starcast.data.scale import Scale
from starcast.evaluation.full import Evaluation
from starcast.inference.trained import Trained
from starcast.report import figures
from starcast.training.module import SolverModule
from starcast.training.settings import Settings

HISTOGRAMS = 8  # of each parameter, over a fit
HISTOGRAM_VALUES = 1 << 15
DRAWN_ROWS = 1 << 19
PROJECTED_ITEMS = 3000


def writers(loggers: Iterable[Logger]) -> list[SummaryWriter]:
    return [own.experiment for own in loggers if isinstance(own, TensorBoardLogger)]


class BoardLog(Callback):
    """The objective and, with `parameters`, the cutpoints and a few histograms of every table.

    TensorBoard opens on the groups that come first in the alphabet, capitals before the rest. So
    the objective is repeated under such a name, and the parameters come last.
    """

    def __init__(self, module: SolverModule, parameters: bool) -> None:
        self.module, self.parameters = module, parameters

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, done = self.module, trainer.current_epoch + 1
        objective = module.settings.sweep.objective
        with module.stopwatch.timing("log"):
            for writer in writers(trainer.loggers) if trainer.is_global_zero else ():
                if objective in module.latest:
                    writer.add_scalar(f"Progress/{objective}", module.latest[objective], done)
                if self.parameters:
                    self._log_parameters(writer, done)

    def _log_parameters(self, writer: SummaryWriter, done: int) -> None:
        model, epochs = self.module.model, self.module.solver.epochs
        if model.head.scale.levels:
            levels = pairwise(model.head.scale.values)
            for (low, high), cut in zip(levels, model.head.cutpoints().tolist(), strict=True):
                writer.add_scalar(f"weights/cutpoints/{low:g}_{high:g}", cut, done)
        if done == 1 or (epochs - done) % -(-epochs // HISTOGRAMS) == 0:
            for name, table in model.scorer.named_parameters():
                if table.requires_grad and table.numel():
                    sample = torch.atleast_1d(table)[:: -(-table.numel() // HISTOGRAM_VALUES)]
                    writer.add_histogram(f"weights/{name}", sample.cpu().numpy(), done, bins=48)


def log_summary(
    loggers: Iterable[Logger], settings: Settings, metrics: Mapping[str, float]
) -> None:
    """The settings and the final metrics: one row of TensorBoard's HParams table."""
    known = settings.stored() | ({"tags": ", ".join(settings.tags)} if settings.tags else {})
    shown = {k: v if isinstance(v, int | float) else str(v) for k, v in known.items()}
    final = {f"final/{name.replace('/', '_')}": value for name, value in metrics.items()}
    for logger in loggers:
        # Lightning would also write the table's columns, and TensorBoard takes those of one run
        # only. Without them, it gathers the columns of all.
        for writer in (own := writers([logger])):
            for summary in hparams(shown, final)[1:]:
                writer._get_file_writer().add_summary(summary)
        if not own:
            logger.log_hyperparams(shown)
        logger.log_metrics(final, 0)
        logger.finalize("success")


def log_figures(
    writer: SummaryWriter,
    scale: Scale,
    catalogue: Catalogue,
    evaluation: Evaluation,
    prefix: str,
    step: int,
) -> None:
    if not scale.rated:
        return
    some = slice(None, None, len(evaluation.ratings) // DRAWN_ROWS + 1)
    evaluation = replace(
        evaluation, ratings=evaluation.ratings[some], prediction=evaluation.prediction[some]
    )
    counts = catalogue.counts(evaluation.ratings)
    drawn = {
        "confusion": figures.confusion(evaluation, scale),
        "error_by_activity": figures.error_by_activity(evaluation, counts),
    }
    if evaluation.reliability is not None:
        drawn["reliability"] = figures.reliability(evaluation.reliability, scale)
    for name, figure in drawn.items():
        writer.add_image(
            f"{prefix}_figures/{name}", figures.pixels(figure), step, dataformats="HWC"
        )


def log_projection(writer: SummaryWriter, trained: Trained) -> None:
    """The factors of the most rated items, labelled."""
    factors, counts = trained.factors()[1], trained.catalogue.row_counts[1]
    if factors.shape[1] < 2:
        return
    rows = np.argsort(-counts, kind="stable")[: min(PROJECTED_ITEMS, np.count_nonzero(counts))]
    labels = []
    for row, item in zip(rows, trained.catalogue.items.take(rows).to_pylist(), strict=True):
        genres = item["genres"]
        cells = (item["title"] or item["id"], "|".join(genres), *(genres[:1] or [""]), item["id"])
        # The file is tab-separated and has no quoting.
        labels.append(
            [re.sub(r"[\x00-\x1f\x7f]", " ", cell) or "-" for cell in cells] + [counts[row]]
        )
    header = ["title", "genres", "first genre", "item", "ratings"]
    with redirect_stdout(None):  # it prints a warning on replacing those from before a resume
        points = factors[rows].double().round(decimals=5)  # they are written as text
        writer.add_embedding(points, labels, tag="item_factors", metadata_header=header)
