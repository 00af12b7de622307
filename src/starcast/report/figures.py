"""Diagnostic figures of an evaluation."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from starcast.data.scale import Scale
from starcast.evaluation.full import Evaluation

MIN_BIN = 20  # ratings; a point from fewer is noise
MAX_CURVES = 5
MAX_CELLS = 11


def _axes(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.6, 4.6), dpi=100)
    figure.subplots_adjust(0.13, 0.12, 0.97, 0.92)
    axes = figure.add_subplot(title=title, xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def reliability(sums: np.ndarray, scale: Scale) -> Figure:
    """Predicted against observed chances of reaching a few of the levels."""
    figure, axes = _axes("Reliability", "predicted probability", "observed share")
    axes.plot([0, 1], [0, 1], color="0.7", linestyle=":")
    stride = -(-(scale.levels - 1) // MAX_CURVES)
    for cut in range((scale.levels - 2) % stride, scale.levels - 1, stride):
        count, chance, outcome = sums[:, cut, sums[0, cut] >= MIN_BIN]
        label = f"rating \u2265 {scale.values[cut + 1]:g}"
        axes.plot(chance / count, outcome / count, marker="o", markersize=4, label=label)
    axes.legend(frameon=False, loc="upper left")
    return figure


def confusion_counts(evaluation: Evaluation, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
    """Counts by [actual, predicted] nearest level, and those levels. Fine scales are coarsened."""
    cells = scale.levels if 0 < scale.levels <= 2 * MAX_CELLS else MAX_CELLS
    actual, predicted = (
        Scale(scale.low, scale.high, cells).level(values).astype(int)
        for values in (evaluation.ratings.rating, evaluation.prediction)
    )
    counts = np.bincount(actual * cells + predicted, minlength=cells**2).reshape(cells, cells)
    return counts, np.linspace(scale.low, scale.high, cells)


def confusion(evaluation: Evaluation, scale: Scale) -> Figure:
    figure, axes = _axes("Confusion (% of each row)", "nearest level to the prediction", "rating")
    counts, levels = confusion_counts(evaluation, scale)
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, origin="lower", aspect="auto")
    for (row, column), share in np.ndenumerate(shares):
        if share >= 1 and len(levels) <= MAX_CELLS:
            color = "white" if share > 55 else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", color=color, size=9)
    ticks = range(0, len(levels), 1 + (len(levels) > MAX_CELLS))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ticks, [f"{levels[tick]:g}" for tick in ticks])
    return figure


def error_by_activity(evaluation: Evaluation, counts: tuple[np.ndarray, np.ndarray]) -> Figure:
    """RMSE by how many training ratings each row's user, and its item, has."""
    figure, axes = _axes("Error by activity", "training ratings, at least", "RMSE")
    squares = (evaluation.prediction - evaluation.ratings.rating) ** 2
    last = 0
    for name, count in zip(("user", "item"), counts, strict=True):
        group = np.frexp(count)[1]  # 0, 1, 2 to 3, 4 to 7, ...
        size = np.bincount(group)
        shown, last = np.flatnonzero(size >= MIN_BIN), max(last, len(size))
        rmse = np.sqrt(np.bincount(group, squares)[shown] / size[shown])
        axes.plot(shown, rmse, marker="o", markersize=4, label=f"of the {name}")
    ticks = range(0, last, 1 + (last > 9))
    axes.set_xticks(ticks, [f"{2**tick // 2:,}" for tick in ticks])
    axes.legend(frameon=False)
    return figure


def pixels(figure: Figure) -> np.ndarray:
    """[height, width, RGB], drawn without pyplot and so without touching the user's backend."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
