"""The `RatingKernel` in plain PyTorch, on any device."""

import math

import numpy as np
import torch
from torch import Tensor

from starcast.kernels.interface import LOG_GAP_RANGE, Draw, Gaps, Latent, Runs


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


def erfinv_terms() -> list[float]:
    """erfinv(x) / x as a polynomial in sqrt(-log(1 - x^2)) / 2 - 1, from the highest power."""
    root = 2 + 2 * np.cos(np.pi * (np.arange(200) + 0.5) / 200)
    x = np.sqrt(-np.expm1(-(root**2)))
    ratio = torch.from_numpy(x).erfinv().numpy() / x
    return np.polynomial.Polynomial.fit(root, ratio, 14, [0, 4]).coef[::-1].tolist()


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
    x = multiplier
    weighted = weight if x is None else weight * x
    sums = (
        _total(runs, own) for own in (weighted if x is None else weighted * x, weighted * residual)
    )
    add_term(residual, runs, -move_effect(values, next(sums), next(sums), draw), x)


def move_effect(values: Tensor, curvature: Tensor, gradient: Tensor, draw: Draw) -> Tensor:
    """From each row's sums over its ratings. Returns how far the values have moved."""
    gain = draw.relaxation / (draw.precision + curvature)
    move = gain * (gradient + draw.precision * (draw.mean - values))
    values += move.addcmul_((gain * (2 - draw.relaxation)).sqrt_(), draw.noise)
    return move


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


def move_gaps(gaps: Gaps, sums: Tensor, uniform: Tensor) -> None:
    # Users are the last dimension here, which PyTorch vectorizes over.
    w, wp, wpp, we, wep = sums.mT.contiguous()
    slope, curvature = wep[:-1] + (we - wep)[1:], (wpp[:-1] + (w - 2 * wp + wpp)[1:]) / 2
    coupling, (x, linear, reach) = (wp - wpp)[1:-1], (own.T.contiguous() for own in gaps[:3])
    before = gaps.spacing.T @ x.exp()

    def log_density(x: Tensor) -> Tensor:
        shift = before.addmm(gaps.spacing.T, x.exp(), beta=-1)
        pull = slope.addcmul(curvature, shift)
        pull[:-1].addcmul_(coupling, shift[1:])
        terms = pull.mul_(shift)
        terms[:-1].addcmul_(linear.addmm(gaps.precision, x, alpha=-0.5), x, value=-1)
        return terms.sum(0).neg_()

    density = log_density(x)
    for step, threshold in zip((uniform[:, :-1] - 0.5) * reach, uniform[:, -1].log(), strict=True):
        proposed = log_density(tried := x + step)
        accept = (tried == tried.clamp(*LOG_GAP_RANGE)).all(0) & (threshold < proposed - density)
        x, density = tried.where(accept, x), proposed.where(accept, density)
    gaps.x.copy_(x.T)


def follow(runs: Runs, level: Tensor, shift: Tensor, latent: Latent) -> None:
    lower, upper = _ends(runs, level, shift)
    latent.error.add_(lower.lerp_(upper, latent.place))
