"""Giving users and items without ratings the parameters that their features suggest."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from starcast.data.catalogue import Catalogue
from starcast.data.ledger import SIDES
from starcast.data.schema import take
from starcast.models.content import EMPHASIS, MOST_ROWS, Content
from starcast.models.exposure import Exposure
from starcast.models.factorization import Factorization
from starcast.models.model import RatingModel, altered
from starcast.threads import workers

TASTES = 12  # directions that the factors are judged by


def _typical(model: RatingModel, catalogue: Catalogue, side: str) -> tuple[Tensor, Tensor]:
    """The other side's mean factors, and the directions in which they vary most."""
    n = 1 - SIDES.index(side)
    step = len(catalogue.row_counts[n]) // MOST_ROWS + 1
    factors = model.scorer.factors()[n].detach()[::step].cpu().float()  # type: ignore[operator]
    weight = torch.from_numpy(catalogue.row_counts[n][::step] + 1e-9).float()
    mean = weight @ factors / weight.sum()
    spread, axes = torch.linalg.eigh(
        (factors - mean).T * (weight / weight.sum()) @ (factors - mean)
    )
    return mean, (axes * spread.clamp(min=0).sqrt())[:, -TASTES:]


@torch.no_grad()
def describe_rows(
    model: RatingModel, catalogue: Catalogue, exposure: Exposure | None = None
) -> dict[str, Content]:
    """Fit the content model of each side to the rated rows, and write it into the others.

    Its columns are the bias, the factors and, for an item, its audience for each rating.
    """
    found = {}
    for n, side in enumerate(SIDES if isinstance(model.scorer, Factorization) else ()):
        features = catalogue.features[n].only(model.arguments.get("features", {}).get(side, ()))
        if not features.schema:
            continue
        with workers(torch.device("cpu")):
            plain, counts = model.scorer.timeless(), catalogue.row_counts[n]  # type: ignore[operator]
            mean, axes = _typical(model, catalogue, side)
            bias, factors = (
                getattr(plain, f"{side}_{name}").cpu().float() for name in ("bias", "factors")
            )
            level, taste = (bias + factors @ mean)[:, None], factors @ axes
            if exposure and side == "item":
                audience = (
                    exposure.item_factors.cpu() / torch.from_numpy(counts).clamp(min=1)[:, None]
                )
                factors, taste = (
                    torch.cat([factors, audience], 1),
                    taste if taste.numel() else audience[:, :TASTES],
                )
            content = Content.fit(
                features, counts, [(level, level), (factors, taste)][: 1 + bool(taste.numel())]
            )
            if content:
                for table in (content.intercept, content.slopes):  # from the mean score to the bias
                    table[..., 0] -= table[..., 1 : 1 + len(mean)] @ mean
                if (
                    side == "user" and plain.uncertainty
                ):  # centred on the newcomer that Gibbs fitted
                    own, weight = torch.column_stack([bias, factors]), torch.tensor(counts).float()
                    content.intercept += own[-1] - weight**EMPHASIS @ own / (weight**EMPHASIS).sum()
                rows = np.flatnonzero(counts[:-1] == 0)
                values = content([take(block, rows) for block in features.blocks], len(rows))
                write_rows(model, exposure, catalogue, side, rows, values, content)
                # A user's terms would tell their attributes.
                found[side] = (
                    altered(content, terms=content.terms[:0].clone()) if side == "user" else content
                )
    return found


@torch.no_grad()
def write_rows(
    model: RatingModel,
    exposure: Exposure | None,
    catalogue: Catalogue,
    side: str,
    rows: np.ndarray,
    values: Tensor,
    content: Content,
) -> None:
    scorer: Any = model.scorer
    at, rank = torch.from_numpy(rows).to(model.device), scorer.rank
    bias, factors, audience = values.tensor_split([1, 1 + rank], 1)
    bias = bias[:, 0].to(scorer.item_bias)
    getattr(scorer, f"{side}_factors")[at] = factors.to(bias)
    if model.arguments["scorer"].get(f"{side}_bias", True):
        getattr(scorer, f"{side}_bias")[at] = bias - (
            scorer.content_bias(at) if side == "item" else 0
        )
    if scorer.uncertainty:
        variance = getattr(scorer.uncertainty, f"{side}_variance")
        variance[at] = variance[-1] * (1 - content.worth.sum(0).mean().clamp(max=0.9).item())
    if exposure and side == "item":  # as many people may come across it as across the mean item
        counts = catalogue.row_counts[1]
        table = exposure.item_factors
        table[at.to(table.device)] = (audience * counts[counts > 0].mean()).to(table)
