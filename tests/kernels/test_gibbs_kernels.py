from itertools import product

import numpy as np
import pytest
import torch
from backends import BACKENDS

from starcast import kernels
from starcast.kernels import reference_ratings
from starcast.kernels.interface import LOG_GAP_RANGE, Draw, Gaps, Groups, Runs, factor_table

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


@pytest.mark.parametrize("multiplied", [False, True])
def test_the_other_passes_match_the_float64_reference(name, device, multiplied):
    counts = torch.tensor([3, 0, 509, 1, 600])
    row, size = torch.repeat_interleave(counts), int(counts.sum())
    given = [
        torch.randn(size),
        torch.rand(size) + 0.2,
        torch.rand(size),
        torch.randn(3, 5),
        torch.randn(5, 5),
    ]
    level, index = torch.randint(4, (size,), dtype=torch.uint8), torch.randint(5, (size,)).int()

    def results(passes, place):
        score, weight, uniform, (values, mean, noise), shift = (place(own.clone()) for own in given)
        starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        at, levels, other = (own.to(score.device) for own in (starts, level, index))
        runs, x = Runs(at, row.short().to(score.device)), uniform if multiplied else None
        edges = place(torch.tensor([-1e6, -0.5, 0, 0.4, 1e6]).repeat(5, 1))
        latent = passes.draw_latent(runs, levels, edges, score * 0.5, weight, uniform)
        passes.follow(runs, levels, shift, latent)
        passes.update_effect(runs, values, x, weight, score, Draw(mean, weight[:1], noise, 1.6))
        for where in (runs, other):
            passes.add_term(score, where, mean, x)
        return (
            *latent,
            values,
            score,
            passes.moments(runs, weight, score),
            passes.weights(runs, mean, other, noise),
        )

    found = results(kernels.load(name, "ratings"), lambda own: own.to(device))
    for own, expected in zip(found, results(reference_ratings, torch.Tensor.double), strict=True):
        np.testing.assert_allclose(own.cpu(), expected, rtol=1e-3, atol=2e-3)


def test_latent_values_far_in_the_tails_stay_in_their_intervals(name, device):
    score = torch.linspace(-30, 30, 601, device=device)
    runs = Runs(torch.tensor([0, 601], device=device), torch.zeros(601, device=device).byte())
    edges, ones = torch.tensor([[-1e6, -1, 1, 1e6]], device=device), torch.ones_like(score)
    for level, uniform in product(range(3), (0, 0.5, 1 - 6e-8)):
        given = (ones * level).byte(), edges, score, ones, ones * uniform
        latent = kernels.load(name, "ratings").draw_latent(runs, *given).error + score
        assert latent.allclose(latent.clamp(*edges[0, level : level + 2]), atol=1e-5)
        assert ((latent - score).abs() < score.abs() + 6.5).all()


@pytest.mark.parametrize("gaps", [1, 8, 19])
def test_the_gaps_take_the_steps_of_the_float64_reference(name, device, gaps):
    rows, root = 37, torch.randn(gaps, gaps)
    w, place, error = torch.rand(3, rows, gaps + 2, 6)
    sums = torch.stack([w, w * place, w * place**2, w * error, w * error * place]).sum(3)
    x = torch.rand(rows, gaps) - 0.5
    x[0] = LOG_GAP_RANGE[0]
    given = [
        x,
        torch.randn(rows, gaps),
        x * 0 + 0.4,
        torch.randn(gaps, gaps + 1) / 3,
        root @ root.T / 99,
    ]
    uniform = torch.rand(6, gaps + 1, rows)

    def moved(passes, place):
        own = Gaps(*(place(part.clone()) for part in given))
        passes.move_gaps(own, place(sums), place(uniform))
        return own.x.cpu()

    found = moved(kernels.load(name, "ratings"), lambda own: own.to(device))
    np.testing.assert_allclose(found, moved(reference_ratings, torch.Tensor.double), atol=1e-5)
    assert (found != x).float().mean() > 0.7 and found.min() >= LOG_GAP_RANGE[0]
