"""The `RatingKernel` in plain PyTorch, on any device."""

import math

import torch
from torch import Tensor

from starcast.kernels.interface import Draw, Latent, Runs


def _total(runs: Runs, values: Tensor) -> Tensor:
    return torch.segment_reduce(values, "sum", offsets=runs.starts, unsafe=True)


def _ends(runs: Runs, level: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    at = runs.row.int() * edges.shape[1] + level
    return edges.view(-1).index_select(0, at), edges.view(-1)[1:].index_select(0, at)


def truncated_normal(lower: Tensor, upper: Tensor, uniform: Tensor) -> Tensor:
    """N(0, 1) between the bounds. An interval over five deviations out gives its nearer end."""
    root, edge = math.sqrt(2), 1 - torch.finfo(lower.dtype).eps
    mass = (lower / root).erf_().lerp_((upper / root).erf_(), uniform).clamp_(-edge, edge)
    return mass.erfinv_().mul_(root).clamp_(lower, upper)


def add_term(out: Tensor, at: Runs | Tensor, values: Tensor, multiplier: Tensor | None) -> None:
    term = values.index_select(0, at.row.int() if isinstance(at, Runs) else at)
    out += term if multiplier is None else term.mul_(multiplier)


def weights(runs: Runs, own: Tensor, index: Tensor, other: Tensor) -> Tensor:
    return own.index_select(0, runs.row.int()).mul_(other.index_select(0, index))


def update_effect(
    runs: Runs,
    values: Tensor,
    multiplier: Tensor | None,
    weight: Tensor,
    residual: Tensor,
    draw: Draw,
) -> None:
    x, r = multiplier, draw.relaxation
    weighted = weight if x is None else weight * x
    variance = 1 / (draw.precision + _total(runs, weighted if x is None else weighted * x))
    slope = _total(runs, weighted * residual) + draw.precision * (draw.mean - values)
    move = r * variance * slope + (r * (2 - r) * variance).sqrt_() * draw.noise
    values += move
    add_term(residual, runs, -move, x)


def moments(runs: Runs, weight: Tensor, residual: Tensor) -> Tensor:
    pulled = weight * residual
    return torch.stack([_total(runs, term) for term in (weight, pulled, pulled * residual)], 1)


def draw_latent(
    runs: Runs, level: Tensor, edges: Tensor, score: Tensor, weight: Tensor, uniform: Tensor
) -> Latent:
    (lower, upper), root = (own.sub_(score) for own in _ends(runs, level, edges)), weight.sqrt()
    error = truncated_normal(lower * root, upper * root, uniform).div_(root)
    place = (error - lower).div_(upper.sub_(lower).clamp_(min=1e-9))
    placed, pulled, levels = weight * place, weight * error, edges.shape[1] - 1
    sums, cell = score.new_zeros(5, len(edges) * levels), runs.row.int() * levels + level
    for total, term in zip(
        sums, (weight, placed, placed * place, pulled, pulled * place), strict=True
    ):
        total.index_add_(0, cell, term)
    return Latent(error, place, sums.view(5, -1, levels))


def follow(runs: Runs, level: Tensor, shift: Tensor, latent: Latent) -> None:
    lower, upper = _ends(runs, level, shift)
    latent.error.add_(lower.lerp_(upper, latent.place))
