import numpy as np
import pytest
import torch
from backends import BACKENDS

from starcast import kernels
from starcast.kernels.interface import Draw, Groups, factor_table

pytestmark = pytest.mark.parametrize(("name", "device"), BACKENDS)


def table(rows, rank, device):
    factors = factor_table(rows, rank, device)
    factors[:, :rank] = torch.randn(rows, rank) * 0.4
    return factors


def one_coordinate_at_a_time(counts, index, own, other, weight, residual, draw):
    own, other, weight, residual, mean, precision, noise = (
        t.cpu().double().numpy().copy() for t in (own, other, weight, residual, *draw[:3])
    )
    r, starts = draw.relaxation, np.cumsum([0, *counts])
    for row in range(len(own)):
        at = slice(starts[row], starts[row + 1])
        for k in range(own.shape[1]):
            q = other[index[at].cpu().numpy(), k]
            a = precision[k] + weight[at] @ q**2
            g = precision[k] * (mean[row, k] - own[row, k]) + weight[at] @ (q * residual[at])
            move = r * g / a + noise[row, k] * np.sqrt(r * (2 - r) / a)
            own[row, k] += move
            residual[at] -= move * q
    return own, residual


@pytest.mark.parametrize(
    ("rank", "counts", "relaxation"),
    [(1, [1], 1.0), (7, [3, 0, 16, 17, 1], 1.5), (40, [1100, 2, 33], 1.5), (128, [70, 5], 0.8)],
)
def test_rows_match_the_float64_equations(name, device, rank, counts, relaxation):
    kernel, total = kernels.load(name, "gibbs"), sum(counts)
    index = torch.randint(50, (total,), dtype=torch.int32).to(device)
    groups = Groups.of(torch.tensor(counts, device=device), index, kernel.PIECE)
    own, mean, noise = (table(len(counts), rank, device) for _ in range(3))
    other = table(50, rank, device)
    weight, residual = (torch.rand(total) + 0.2).to(device), torch.randn(total).to(device)
    draw = Draw(mean, (torch.rand(own.shape[1]) + 2).to(device), noise, relaxation)

    row = torch.repeat_interleave(torch.tensor(counts)).to(device)
    torch.testing.assert_close(kernel.dots(groups, own, other), (own[row] * other[index]).sum(1))

    expected = one_coordinate_at_a_time(counts, index, own, other, weight, residual, draw)
    kernel.update_rows(groups, own, other, weight, residual, draw)
    np.testing.assert_allclose(own.cpu(), expected[0], atol=2e-4)
    np.testing.assert_allclose(residual.cpu(), expected[1], atol=5e-4)
    assert not own[:, rank:].any()
