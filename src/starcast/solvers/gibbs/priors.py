"""Priors whose parameters are sampled with everything else, so nothing needs tuning."""

import torch
from torch import Tensor, nn

from starcast.models.linalg import cross, matmul, summed
from starcast.solvers.draws import Draws
from starcast.solvers.gibbs.features import Design


def _solve(factor: Tensor, right: Tensor, transposed: bool = False) -> Tensor:
    return torch.linalg.solve_triangular(
        factor.T if transposed else factor, right, upper=transposed
    )


class LinearPrior(nn.Module):
    """values[:, k] ~ N(features . weights[:, k], 1 / precision_k).

    A weight is N(0, 1 / (precision_k * shrinkage of its block)); precisions and shrinkages have
    vague Gamma priors. Each `update` draws the rest anew, so only `shrinkage` is state.
    """

    shrinkage: Tensor

    def __init__(self, design: Design, columns: int, deviation: float) -> None:
        super().__init__()
        self.design = design
        self.register_buffer("shrinkage", design.gram.new_full(design.membership.shape[1:], 10))
        self.precision = design.matrix.new_full((columns,), deviation**-2)
        self.weights = design.matrix.new_zeros(design.matrix.shape[1], columns)
        self.rate = deviation**2

    def mean(self, rows: slice = slice(None)) -> Tensor:
        return matmul(self.design.matrix[rows], self.weights)

    def _factor(self, gram: Tensor) -> Tensor:
        ridge = self.design.membership @ self.shrinkage + 1e-5 * gram.diagonal()
        return torch.linalg.cholesky_ex(gram + ridge.diag()).L

    def _draw_weights(
        self, factor: Tensor, whitened: Tensor, precision: Tensor, draws: Draws
    ) -> None:
        noise = draws.normal(*whitened.shape) * precision.rsqrt()
        weights, blocks = _solve(factor, whitened + noise, transposed=True), self.design.membership
        shape = 1 + blocks.sum(0) * weights.shape[1] / 2
        self.shrinkage = draws.gamma(shape) / (0.1 + weights.square() @ precision @ blocks / 2)
        self.weights, self.precision = weights.float(), precision.float()

    def sums(self, values: Tensor) -> Tensor:
        """The values' products with each feature, and in a last row with themselves."""

        def part(rows: slice) -> Tensor:
            own = values[rows]
            products = matmul(own.T, self.design.matrix[rows]).T
            return torch.cat([products, own.square().sum(0, keepdim=True)])

        return summed(part, values)

    def update(self, sums: Tensor, draws: Draws) -> None:
        """Draw the precisions with the weights integrated out, then the weights and shrinkages."""
        factor, rows = self._factor(self.design.gram), len(self.design.matrix)
        whitened = _solve(factor, sums[:-1])
        left = (sums[-1] - whitened.square().sum(0)).clamp(min=0)
        precision = draws.gamma(torch.full_like(left, 1 + rows / 2)) / (self.rate + left / 2)
        self._draw_weights(factor, whitened, precision, draws)

    def update_tied(self, values: Tensor, weight: Tensor, error: Tensor, draws: Draws) -> None:
        """For values equal to their prior mean: draw from each row's summed weights and errors."""
        matrix = self.design.matrix
        factor = self._factor(cross(matrix * weight[:, None], matrix))
        whitened = _solve(factor, cross(matrix, (weight * values + error)[:, None]))
        self._draw_weights(factor, whitened, whitened.new_ones(1), draws)


class NoisePrior(nn.Module):
    """Each row's precision is Gamma(shape, shape), with the shape drawn from a grid."""

    shape: Tensor

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.grid = torch.logspace(1, 9, 256, base=2, dtype=torch.float64, device=device)
        self.register_buffer("shape", torch.full((1,), 10.0, device=device))

    def update(self, precisions: Tensor, draws: Draws) -> None:
        a, fit = self.grid, (precisions.log() - precisions).double().sum()
        self.shape = a[draws.choice(len(precisions) * (a * a.log() - a.lgamma()) + a * fit)].float()
