"""Link functions: the distribution F of the noise added to a score."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torch.special import ndtri

Function = Callable[[Tensor], Tensor]
PLAIN = 0.01  # from this probability up, float32 gives a difference to five digits


class Link(NamedTuple):
    survival: Function
    log_cdf: Function
    log_survival: Function
    quantile: Function
    log_density: Function
    log_density_slope: Function


def _normal_survival(x: Tensor) -> Tensor:
    return torch.erfc(x / math.sqrt(2)) / 2


def _normal_log_survival(x: Tensor) -> Tensor:
    # Several times faster than log_ndtr. Where erfc would underflow, its series takes over.
    # ONNX has only 1 - erf, which does so much sooner.
    edge = 4 if torch.compiler.is_exporting() else 12
    far = x.clamp(min=edge)
    square = far * far
    series = ((1 - (1 - (3 - 12 / square) / square) / square) / far).log() - (
        square + math.log(2 * math.pi)
    ) / 2
    return torch.where(x > edge, series, _normal_survival(x.clamp(max=edge)).log())


def _hazard(x: Tensor) -> Tensor:
    return x.clamp(max=60).exp()  # finite in float32, with room to be summed


def _cloglog_log_cdf(x: Tensor) -> Tensor:
    # log(1 - exp(-e^x)) tends to x, and e^x would underflow.
    return torch.where(x < -40, x, (-torch.expm1(-x.clamp(-40, 6).exp())).log())


LINKS = {
    "logit": Link(
        lambda x: torch.sigmoid(-x),
        logsigmoid,
        lambda x: logsigmoid(-x),
        torch.logit,
        lambda x: logsigmoid(x) + logsigmoid(-x),
        lambda x: -torch.tanh(x / 2),
    ),
    "probit": Link(
        _normal_survival,
        lambda x: _normal_log_survival(-x),
        _normal_log_survival,
        ndtri,
        lambda x: -(x * x + math.log(2 * math.pi)) / 2,
        torch.neg,
    ),
    "cloglog": Link(
        lambda x: torch.exp(-_hazard(x)),
        _cloglog_log_cdf,
        lambda x: -_hazard(x),
        lambda p: torch.log(-torch.log1p(-p)),
        lambda x: x - _hazard(x),
        lambda x: 1 - _hazard(x),
    ),
}


def log_between(link: Link, lower: Tensor, upper: Tensor) -> Tensor:
    """log(F(upper) - F(lower)), where `lower` may be -inf and `upper` inf.

    With S = 1 - F, the difference equals F(upper) S(lower) - F(lower) S(upper). Every factor has
    an accurate logarithm in both tails, so no branch on the sign is needed.
    """
    bottom, top = lower.isinf(), upper.isinf()
    # Finite stand-ins keep NaN out of the gradient of the branches that are not taken.
    lower, upper = lower.masked_fill(bottom, 0), upper.masked_fill(top, 0)
    first = link.log_cdf(upper).masked_fill(top, 0) + link.log_survival(lower).masked_fill(
        bottom, 0
    )
    ratio = link.log_cdf(lower) + link.log_survival(upper) - first
    ratio = ratio.clamp(max=-torch.finfo(ratio.dtype).tiny).masked_fill(bottom | top, -1)
    return first + (-torch.expm1(ratio)).log().masked_fill(bottom | top, 0)


def quick_log_between(link: Link, lower: Tensor, upper: Tensor) -> Tensor:
    """On the CPU and without gradients, only the small differences are worth that care."""
    if lower.is_cuda or lower.requires_grad or torch.compiler.is_exporting():
        return log_between(link, lower, upper)
    between = link.survival(lower) - link.survival(upper)
    [small] = (between < PLAIN).nonzero(as_tuple=True)
    return between.log_().index_put_((small,), log_between(link, lower[small], upper[small]))


class EdgeTerms(NamedTuple):
    """log P = `log_between`, and its derivatives in the lower and the upper edge: [2, pairs]."""

    log_p: Tensor
    edges: Tensor  # 0 where infinite
    slopes: Tensor
    own: Tensor  # minus the second derivatives
    mixed: Tensor  # minus the mixed one, [pairs]

    def along(self, direction: Tensor | float) -> tuple[Tensor, Tensor]:
        """The slope of log P, and minus its curvature, as the edges move this way."""
        step = torch.ones_like(self.edges) * direction
        curvature = (self.own * step.square()).sum(0) + 2 * self.mixed * step[0] * step[1]
        return (self.slopes * step).sum(0), curvature


def edge_terms(link: Link, lower: Tensor, upper: Tensor) -> EdgeTerms:
    edges, log_p = torch.stack([lower, upper]), log_between(link, lower, upper)
    finite = edges.nan_to_num(posinf=0, neginf=0)
    slopes = (link.log_density(finite) - log_p).exp().masked_fill(edges.isinf(), 0)
    slopes[0] *= -1
    own = slopes * (slopes - link.log_density_slope(finite))
    return EdgeTerms(log_p, finite, slopes, own, slopes[0] * slopes[1])
