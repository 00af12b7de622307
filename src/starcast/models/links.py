"""Link functions: the distribution F of the noise added to a score."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torch.special import ndtri

Function = Callable[[Tensor], Tensor]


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
    far = x.clamp(min=12)
    square = far * far
    series = ((1 - (1 - 3 / square) / square) / far).log() - (square + math.log(2 * math.pi)) / 2
    return torch.where(x > 12, series, _normal_survival(x.clamp(max=12)).log())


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
