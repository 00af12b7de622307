"""The latent scores behind ordinal ratings, and each user's own cutpoints."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from starcast.data.scale import MAX_INFERRED_LEVELS
from starcast.kernels.interface import LOG_GAP_RANGE, Gaps, RatingKernel
from starcast.models.linalg import cross
from starcast.solvers.draws import Draws
from starcast.solvers.gibbs.layout import Layout, Shard

FAR = 1e6  # stands for infinity at both ends of the scale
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
        self.level, self.usage = level, shared.new_empty(rows, self.levels)
        for shard in users.shards:
            cell, usage = (
                shard.narrow_row.int() * self.levels + level[shard.ratings],
                self.usage[shard.rows],
            )
            usage.view(-1).copy_(cell.bincount(minlength=usage.numel()))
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

    def draw_errors(
        self, shard: Shard, score: Tensor, weight: Tensor, draws: Draws, passes: RatingKernel
    ) -> Tensor:
        """Draw each rating's latent value, move the users' cutpoints, and return latent - score."""
        level, cutpoints = self.level[shard.ratings], self.values(self.log_gaps[shard.rows])
        edges = pad(pad(cutpoints, (1, 0), value=-FAR), (0, 1), value=FAR)
        latent = passes.draw_latent(
            shard.runs, level, edges, score, weight, draws.uniform(len(score))
        )
        if self.personal:
            # Given the latent values, cutpoints could barely move. So each value keeps its relative
            # place in its interval and moves along, which makes the likelihood quadratic.
            passes.move_gaps(
                self._gaps(shard), latent.sums, draws.uniform(PROPOSALS, *cutpoints.T.shape)
            )
            shift = self.values(self.log_gaps[shard.rows]) - cutpoints
            passes.follow(shard.runs, level, pad(shift, (1, 1)), latent)
        return latent.error

    def _gaps(self, shard: Shard) -> Gaps:
        usage = self.usage[shard.rows]
        moving = self.spacing.square() * ((2 * self.mean).exp() / 2)[:, None]
        information = torch.addmm(
            usage[:, 1:-1] + self.precision.diagonal(), usage[:, :-1] + usage[:, 1:], moving.T
        )
        reach = information.rsqrt_().mul_(2.2 * (12 / len(self.mean)) ** 0.5)
        linear = usage[:, 1:-1] + self.precision @ self.mean
        return Gaps(self.log_gaps[shard.rows], linear, reach, self.spacing, self.precision)
