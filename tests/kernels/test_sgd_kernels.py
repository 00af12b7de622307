import copy
import time

import pytest
import torch
from backends import BACKENDS, CARD, linux_only

from starcast import kernels
from starcast.data.scale import Scale
from starcast.kernels import cpu_sgd, reference_sgd
from starcast.kernels.interface import OFFSET, TERMS, Schedule, SgdRows, Slopes, factor_table
from starcast.models.heads import OrdinalHead, Score
from starcast.threads import pooled

CPU = torch.device("cpu")
CASES = pytest.mark.parametrize(
    ("rank", "l1", "ordinal"), [(0, 0, True), (5, 0.5, False), (33, 0, True), (128, 0, False)]
)


def side(rows, rank, l1, device):
    factors = factor_table(rows, rank, device)
    factors[:, :rank] = torch.randn(rows, rank) * 0.2
    return SgdRows(
        factors, torch.randn(rows).to(device), (torch.rand(rows, TERMS) / 8).to(device), l1
    )


def twin(original):
    return SgdRows(*(t.cpu().double() for t in original[:3]), original.l1)


def slopes_for(ordinal, device):
    table = torch.linspace(-2, 2, 9) - torch.linspace(-1, 1, 5)[:, None] + torch.rand(5, 9) / 4
    return Slopes(table.to(device), 2.0) if ordinal else None  # many scores lie beyond its ends


def doubled(slopes):
    return slopes and Slopes(slopes.table.cpu().double(), slopes.reach)


def scheduled(kernel, user, item, device, target=None):
    target = torch.randint(5, user.shape).float() if target is None else target
    user, item, target = user.int().to(device), item.int().to(device), target.to(device)
    return kernel.schedule(user, item, target, (user.bincount(), item.bincount()), 0)


def assert_same(actual, expected, tolerance=2e-4):
    for ours, theirs in zip(actual, expected, strict=True):
        for a, b in zip(ours[:2], theirs[:2], strict=True):
            torch.testing.assert_close(a.cpu().double(), b, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("name", "device"), BACKENDS)
@pytest.mark.parametrize("size", [1, 500])
def test_a_schedule_holds_every_rating_once(name, device, size):
    user, item, number = torch.randint(20, (size,)), torch.randint(300, (size,)), torch.arange(size)
    schedule = scheduled(kernels.load(name, "sgd"), user, item, device, number.float())
    order = schedule.target.argsort().cpu()
    for ordered, given in zip(schedule[:3], (user, item, number), strict=True):
        assert ordered.cpu()[order].tolist() == given.tolist()
    assert (schedule.starts[0], schedule.starts[-1]) == (0, size)


@pytest.mark.parametrize(("name", "device"), BACKENDS)
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_step_follows_the_gradient_of_the_head(name, device, link):
    head = OrdinalHead(Scale(0, 4, 5), link)
    head.set_cutpoints(torch.tensor([-1.5, -0.5, 0.4, 1.2]))
    sides = side(12, 5, 0, device), side(12, 5, 0, device)
    level, before = torch.randint(5, (12,)).float(), [twin(s) for s in sides]
    p, b, q, c = (t.requires_grad_() for s in before for t in s[:2])
    score = (p * q).sum(1) + b + c + sum(s.terms[:, OFFSET] for s in before)
    head.loss(Score(score), level).sum().backward()

    slopes = Slopes(head.loss_slopes(torch.linspace(-6, 6, 2049)).to(device), 6.0)
    kernel, rows = kernels.load(name, "sgd"), torch.arange(12)
    kernel.sgd_pass(scheduled(kernel, rows, rows, device, level), *sides, slopes, (1.0, 1.0), 0)
    expected = []
    for factors, bias, terms, _ in before:
        step, decay, bias_step, bias_decay, _ = terms.T
        moved = factors - step[:, None] * (factors.grad + decay[:, None] * factors)
        expected.append((moved, bias - bias_step * (bias.grad + bias_decay * bias)))
    assert_same(sides, expected)


@CASES
def test_numba_equals_the_reference_taken_one_rating_at_a_time(rank, l1, ordinal):
    schedule = scheduled(cpu_sgd, torch.randint(15, (400,)), torch.randint(200, (400,)), CPU)
    sides, slopes = (side(15, rank, l1, CPU), side(200, rank, l1, CPU)), slopes_for(ordinal, CPU)
    expected = [twin(s) for s in sides]
    joint = reference_sgd.JointTable(*expected, doubled(slopes))
    pairs, target = joint.columns(schedule)
    for number, cells in enumerate(diagonals := cpu_sgd.diagonals(schedule, 3)):
        for cell in cells:
            rows = range(cell.start, cell.stop)
            streamed = len(rows) - len(rows) % cpu_sgd.STREAMS
            in_turn = torch.tensor(rows[:streamed]).view(
                cpu_sgd.STREAMS, streamed // cpu_sgd.STREAMS
            )
            for n in [*in_turn.T.flatten().tolist(), *rows[streamed:]]:
                rate = 1 - 0.5 * number / len(diagonals)
                joint.step(pairs[n : n + 1], target[n : n + 1], rate)
    joint.write_back()
    cpu_sgd.sgd_pass(schedule, *sides, slopes, (1.0, 0.5), 3)
    assert_same(sides, expected)


def test_cells_of_a_diagonal_share_no_row():
    schedule = scheduled(cpu_sgd, torch.randint(90, (5000,)), torch.randint(400, (5000,)), CPU)
    for cells in cpu_sgd.diagonals(schedule, 0):
        for index in schedule[:2]:
            rows = [row for cell in cells for row in index[cell].unique().tolist()]
            assert len(rows) == len(set(rows))


def test_a_slow_cell_holds_up_those_that_share_its_rows(monkeypatch):
    schedule = scheduled(cpu_sgd, torch.randint(90, (5000,)), torch.randint(400, (5000,)), CPU)
    sides = side(90, 5, 0, CPU), side(400, 5, 0, CPU)
    expected = [own._make(copy.deepcopy(tuple(own))) for own in sides]
    cpu_sgd.sgd_pass(schedule, *expected, None, (1.0, 0.5), 3)
    run_cell = cpu_sgd._run_cell

    def uneven(user, *rest):
        time.sleep(len(user) % 3 * 0.002)
        run_cell(user, *rest)

    monkeypatch.setattr(cpu_sgd, "_run_cell", uneven)
    with pooled(4):
        cpu_sgd.sgd_pass(schedule, *sides, None, (1.0, 0.5), 3)
    assert all(a.factors.equal(b.factors) for a, b in zip(sides, expected, strict=True))


@linux_only
@CASES
def test_triton_equals_the_reference_on_runs(rank, l1, ordinal):
    """Users of up to one run each, and no shared item: nothing depends on timing."""
    kernel = kernels.load("triton", "sgd")
    user = torch.repeat_interleave(torch.tensor([kernel.RUN, 1, 7, 2, kernel.RUN - 1]))
    schedule = scheduled(kernel, user, torch.randperm(len(user)), CARD)
    sides = side(5, rank, l1, CARD), side(len(user), rank, l1, CARD)
    slopes, expected = slopes_for(ordinal, CARD), [twin(s) for s in sides]
    on_cpu = Schedule(*(t.cpu() for t in schedule[:4]), *schedule[4:])
    reference_sgd.sgd_pass(on_cpu, *expected, doubled(slopes), (0.7, 0.7), 0)
    kernel.sgd_pass(schedule, *sides, slopes, (0.7, 0.7), 0)
    assert_same(sides, expected)


@pytest.mark.parametrize(("name", "device"), BACKENDS)
def test_no_update_of_a_contended_row_is_lost(name, device):
    size = 200_000 if device.type == "cuda" else 300
    kernel, sides = kernels.load(name, "sgd"), (side(9, 3, 0, device), side(2, 3, 0, device))
    for rows in sides:
        rows.bias.zero_()
        rows.terms[:] = torch.tensor([0, 0, 1, 0, 0])
    user, item = torch.arange(size) % 9, torch.arange(size) % 2
    constant = Slopes(torch.full((5, 9), -1.0, device=device), 2.0)
    kernel.sgd_pass(scheduled(kernel, user, item, device), *sides, constant, (1.0, 1.0), 0)
    assert sides[0].bias.tolist() == user.bincount().tolist()
    assert sides[1].bias.tolist() == item.bincount().tolist()


@pytest.mark.parametrize(("name", "device"), BACKENDS)
@pytest.mark.parametrize("score", [float("nan"), float("inf"), -1e30])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_wild_score_stays_inside_the_table(name, device, score):
    kernel, sides = kernels.load(name, "sgd"), (side(1, 2, 0, device), side(1, 2, 0, device))
    sides[0].bias[0] = score
    sides[1].bias[0], sides[1].terms[0] = 0, torch.tensor([0, 0, 1, 0, 0])
    schedule = scheduled(kernel, torch.zeros(1), torch.zeros(1), device)
    kernel.sgd_pass(schedule, *sides, Slopes(torch.ones(5, 9, device=device), 2.0), (1.0, 1.0), 0)
    assert sides[1].bias.tolist() == [-1]
