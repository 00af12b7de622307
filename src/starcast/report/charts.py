"""Charts of the data, the ladder and the study. Labels are users' text, and never parsed."""

import io
import warnings
from typing import Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from starcast.messages import printable

BLUE, ORANGE, GREY = "#2b6cb0", "#dd7a1f", "#8a94a0"
LABEL_LENGTH = 28


def _figure(*panels: tuple[str, str, str], height: float = 3.4) -> tuple[Figure, list[Axes]]:
    """Panels side by side, each with a title and its x and y labels."""
    figure = Figure(figsize=(5.2 * len(panels), height), dpi=130, layout="constrained")
    for number, (title, x, y) in enumerate(panels):
        axes = figure.add_subplot(1, len(panels), number + 1, xlabel=x, ylabel=y, axisbelow=True)
        axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e8ebef")
    return figure, figure.axes


def render(figure: Figure, form: Literal["png", "svg"]) -> bytes:
    """An SVG keeps its text as text, for the browser's fonts to draw in any script."""
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "0"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph")
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"]) if form == "svg" else None
        figure.savefig(buffer := io.BytesIO(), format=form, metadata=metadata)
    return buffer.getvalue()


def _name_rows(axes: Axes, names: pd.Index) -> None:
    labels = [
        printable(n if len(n) <= LABEL_LENGTH else f"{n[:LABEL_LENGTH]}\u2026") for n in names
    ]
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    axes.set_ylim(-0.7, len(names) - 0.3)


def bars(values: pd.Series, title: str, unit: str, dots: bool = False) -> Figure:
    """One named row for each value, the first at the bottom."""
    figure, [axes] = _figure((title, unit, ""), height=1.1 + 0.22 * max(len(values), 5))
    if dots:
        axes.plot(values.to_numpy(), range(len(values)), "o", color=BLUE)
    else:
        axes.barh(range(len(values)), values, color=np.where(values < 0, ORANGE, BLUE))
    if values.abs().max() >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _name_rows(axes, values.index)
    return figure


def distribution(counts: pd.Series, halves: np.ndarray | None) -> Figure:
    """Ratings by value; `halves` marks the half stars, if the scale has them."""
    figure, [axes] = _figure(("Ratings by value", "rating", "ratings"))
    width = 0.85 * np.diff(counts.index).min()
    if halves is None:
        axes.bar(counts.index, counts, width, color=BLUE)
    else:
        for rows, color, label in ((~halves, BLUE, "whole stars"), (halves, ORANGE, "half stars")):
            axes.bar(counts.index[rows], counts[rows], width, color=color, label=label)
        axes.legend(frameon=False)
    if len(counts) <= 11:
        axes.set_xticks(counts.index, [f"{value:.3g}" for value in counts.index])
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def activity(counts: np.ndarray, side: str) -> list[Figure]:
    """A kernel density of the logarithm of these positive counts, and their ECDF."""
    values, often = np.unique(counts, return_counts=True)
    logs, x = np.log10(values), f"ratings per {side}"
    grid = np.linspace(logs[0], logs[-1], 200)
    width = max(
        1.06 * np.log10(counts).std() * len(counts) ** -0.2, 0.12 if values[0] < 5 else 0.03
    )
    kernels = np.exp(-0.5 * ((grid[:, None] - logs) / width) ** 2) / (width * np.sqrt(2 * np.pi))
    density, [left] = _figure((f"Ratings per {side}: density", x, "density, per factor of ten"))
    left.fill_between(
        10**grid, kernels @ often / len(counts), facecolor=f"{BLUE}44", edgecolor=BLUE
    )
    ecdf, [right] = _figure(
        (f"Ratings per {side}: ECDF", x, f"share of {side}s with at most so many")
    )
    right.step(values, often.cumsum() / len(counts), where="post", color=BLUE)
    for axes in (left, right):
        axes.set(xscale="log", ylim=(0, None))
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_formatter("")
    return [density, ecdf]


def means(groups: pd.DataFrame, by: str, overall: float) -> Figure:
    """The `mean` of each group, as a dot whose area grows with its `ratings`."""
    figure, [axes] = _figure((f"Mean rating by {by}", by, "mean rating"))
    axes.axhline(overall, color=GREY, linestyle="--", linewidth=1)
    area = 6 + 50 * groups["ratings"] / groups["ratings"].max()
    axes.scatter(groups.index, groups["mean"], area, BLUE, alpha=0.8, linewidths=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(useOffset=False)
    return figure


def penalty_curve(curve: pd.Series, penalty: float) -> Figure:
    figure, [axes] = _figure(("Ridge item and user effects", "penalty", "validation RMSE"))
    axes.plot(curve.index, curve, ".-", color=BLUE)
    axes.axvline(penalty, color=ORANGE, label=f"used: {penalty:g}")
    axes.ticklabel_format(useOffset=False)
    axes.legend(frameon=False)
    return figure


def study_curves(table: pd.DataFrame) -> Figure:
    figure, (rmse, change, aic) = _figure(
        ("Cross-validated RMSE", "k", ""),
        ("All four less the Pearson pair", "k", "change in RMSE, \u00b1 2 standard errors"),
        ("AIC", "k", ""),
    )
    for blocks, label, color in (
        ("pearson", "the Pearson pair", ORANGE),
        ("all", "all four blocks", BLUE),
    ):
        own = table[table.blocks == blocks]
        rmse.plot(own.k, own.rmse, "o-", color=color, label=label)
        aic.plot(own.k, own.aic, "o-", color=color)
    change.errorbar(own.k, own.change_vs_pearson, 2 * own.change_se_vs_pearson, fmt="o", color=BLUE)
    change.axhline(0, color=GREY)
    rmse.legend(frameon=False)
    return figure


def study_coefficients(coefficients: pd.DataFrame) -> Figure:
    """One model's weights by the neighbour's place, with two standard errors either way."""
    figure, panels = _figure(*((f"Nearest {s}s", "place", "weight") for s in ("user", "item")))
    for axes, side in zip(panels, ("user", "item"), strict=True):
        axes.axhline(0, color=GREY)
        for by, color, shift in (("jaccard", BLUE, -0.15), ("pearson", ORANGE, 0.15)):
            own = coefficients[coefficients.term == f"{side} {by}"]
            axes.errorbar(
                own.place + shift,
                own.estimate,
                2 * own.std_error,
                fmt=".",
                color=color,
                label=by.title(),
            )
        axes.legend(frameon=False)
    return figure


def differences(table: pd.DataFrame, title: str) -> Figure:
    """For each `run`, its `difference` in each `group`, from `low` to `high`."""
    figure, [axes] = _figure((title, "", "less the first run"))
    groups, runs = list(table.group.unique()), list(table.run.unique())
    axes.axhline(0, color=GREY, linewidth=1)
    handles = []
    for number, run in enumerate(runs):
        own = table[table.run == run]
        x = own.group.map(groups.index) + 0.5 * (number - (len(runs) - 1) / 2) / len(runs)
        handles += axes.plot(x, own.difference, "o")
        axes.vlines(x, own.low, own.high, handles[-1].get_color())
    axes.set_xticks(range(len(groups)), groups, fontsize=8)
    for label in figure.legend(
        handles, map(printable, runs), loc="outside lower left", frameon=False
    ).get_texts():
        label.set_parse_math(False)
    return figure
