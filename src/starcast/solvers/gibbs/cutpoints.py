"""The latent scores behind ordinal ratings, and each user's own cutpoints."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from starcast.data.scale import MAX_INFERRED_LEVELS
from starcast.models.linalg import cross
from starcast.solvers.draws import Draws, truncated_normal
from starcast.solvers.gibbs.layout import Layout, Shard, narrowed

FAR = 1e6  # stands for infinity at both ends of the scale
LOG_GAP_RANGE = (-8.0, 2.5)
PROPOSALS = 6  # Metropolis steps a pass
FIRST_DEVIATION = 0.3


class Cutpoints(nn.Module):
    """A user's log gaps between cutpoints are normal, with a learned mean and covariance.

    A weighted mean of every user's cutpoints is fixed, so they cannot absorb the user's bias.
    If they are not `personal`, they stay at `shared`, and the noise precision sets their scale.
    """

    log_gaps: Tensor

    def __init__(
        self, shared: Tensor, level: Tensor, users: Layout, personal: bool, draws: Draws
    ) -> None:
        super().__init__()
        self.levels, gaps, rows = len(shared) + 1, len(shared) - 1, len(users.counts)
        self.personal = personal and 0 < gaps <= MAX_INFERRED_LEVELS - 2
        self.cells, self.usage = [], shared.new_empty(rows, self.levels)
        for shard in users.shards:
            cell, usage = shard.row * self.levels + level[shard.ratings], self.usage[shard.rows]
            usage.view(-1).copy_(cell.bincount(minlength=usage.numel()))
            self.cells.append(narrowed(cell, usage.numel()))
        users.exchange(self.usage)

        # cutpoints = centre + gaps @ spacing; the mean is weighted by the ratings near each one.
        share = self.usage.sum(0)
        near = (share[:-1] + share[1:]) / (share[:-1] + share[1:]).sum()
        above = torch.ones(gaps, gaps + 1, device=shared.device).triu(1)
        self.centre, self.spacing = shared @ near, above - (above @ near)[:, None]
        self.start = self.mean = (
            shared.diff().log().clamp(LOG_GAP_RANGE[0] + 1, LOG_GAP_RANGE[1] - 1)
        )
        self.precision = torch.eye(gaps, device=shared.device) / FIRST_DEVIATION**2
        self.register_buffer("log_gaps", self.start.repeat(rows, 1))
        if self.personal:
            self.log_gaps += FIRST_DEVIATION * draws.normal(rows, gaps)

    def values(self, log_gaps: Tensor) -> Tensor:
        return log_gaps.exp() @ self.spacing + self.centre

    def update_priors(self, draws: Draws) -> None:
        """The normal-Wishart draw, worth one user at the shared gaps."""
        if not self.personal:
            return
        (rows, gaps), offset = self.log_gaps.shape, self.log_gaps - self.start
        average = offset.sum(0).double() / (rows + 1)
        identity = torch.eye(gaps, device=offset.device)
        scatter = cross(offset, offset) - (rows + 1) * average.outer(average) + 0.1 * identity
        degrees = rows + gaps + 2 - torch.arange(gaps, device=offset.device, dtype=torch.float64)
        bartlett = draws.normal(gaps, gaps).tril(-1) + (2 * draws.gamma(degrees / 2)).sqrt().diag()
        factor = torch.linalg.cholesky_ex(scatter).L
        root = torch.linalg.solve_triangular(factor.T, bartlett, upper=True)
        noise = torch.linalg.solve_triangular(
            bartlett.T, draws.normal(gaps, 1).double(), upper=True
        )
        self.precision = (root @ root.T).float()
        self.mean = self.start + (average + (factor @ noise)[:, 0] / (rows + 1) ** 0.5).float()

    def draw_errors(self, shard: Shard, score: Tensor, weight: Tensor, draws: Draws) -> Tensor:
        """Draw each rating's latent value, move the users' cutpoints, and return latent - score."""
        cell, cutpoints = self.cells[shard.number].int(), self.values(self.log_gaps[shard.rows])
        lower = _at(pad(cutpoints, (1, 0), value=-FAR), cell).sub_(score)
        upper = _at(pad(cutpoints, (0, 1), value=FAR), cell).sub_(score)
        root = weight.sqrt()
        error = truncated_normal(lower * root, upper * root, draws.uniform(len(score))).div_(root)
        if not self.personal:
            return error

        # Given the latent values, cutpoints could barely move. So each value keeps its relative
        # place in its interval and moves along, which makes the likelihood quadratic.
        place = (error - lower).div_(upper.sub_(lower).clamp_(min=1e-9))
        placed, pulled = weight * place, weight * error
        sums = score.new_zeros(5, len(cutpoints) * self.levels)
        for total, term in zip(
            sums, (weight, placed, placed * place, pulled, pulled * place), strict=True
        ):
            total.index_add_(0, cell, term)
        self._move(shard, cutpoints, sums.view(5, -1, self.levels), draws)
        shift = self.values(self.log_gaps[shard.rows]) - cutpoints
        return error.add_(_at(pad(shift, (1, 0)), cell).lerp_(_at(pad(shift, (0, 1)), cell), place))

    def _move(self, shard: Shard, cutpoints: Tensor, sums: Tensor, draws: Draws) -> None:
        """Metropolis steps on the log gaps, from the sums over each user's ratings of a level."""
        w, wp, wpp, we, wep = sums
        slope = wep[:, :-1] + (we - wep)[:, 1:]
        curvature = (wpp[:, :-1] + (w - 2 * wp + wpp)[:, 1:]) / 2
        coupling, usage = (wp - wpp)[:, 1:-1], self.usage[shard.rows]

        def log_density(log_gaps: Tensor) -> Tensor:
            shift, offset = self.values(log_gaps) - cutpoints, log_gaps - self.mean
            inner = usage[:, 1:-1] * log_gaps - (offset @ self.precision) * offset / 2
            inner -= coupling * shift[:, :-1] * shift[:, 1:]
            return inner.sum(1) - ((slope + curvature * shift) * shift).sum(1)

        moving = (usage[:, :-1] + usage[:, 1:]) / 2 @ self.spacing.T.square()
        information = self.precision.diagonal() + usage[:, 1:-1] + moving * (2 * self.mean).exp()
        reach = 2.2 * (information * len(self.mean)).rsqrt()
        log_gaps = self.log_gaps[shard.rows]
        density = log_density(log_gaps)
        random = draws.normal(PROPOSALS, *reach.shape), draws.uniform(PROPOSALS, len(reach)).log_()
        for noise, threshold in zip(*random, strict=True):
            proposal = log_gaps.addcmul(reach, noise)
            proposed = log_density(proposal)
            inside = (proposal.clamp(*LOG_GAP_RANGE) == proposal).all(1)
            accept = inside & (threshold < proposed - density)
            log_gaps, density = (
                proposal.where(accept[:, None], log_gaps),
                proposed.where(accept, density),
            )
        self.log_gaps[shard.rows] = log_gaps


def _at(table: Tensor, cell: Tensor) -> Tensor:
    return table.view(-1).index_select(0, cell)
