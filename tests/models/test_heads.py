"""clm_sample.csv is generated data; clm_expected.csv is what R's ordinal::clm gives for it."""

import math
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.func import functional_call

from starcast.data.scale import Scale
from starcast.models.heads import GaussianHead, OrdinalHead, Score
from starcast.models.links import LINKS

FIVE = Scale(1, 5, 5)
CDF = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
each_link = pytest.mark.parametrize("link", LINKS)


def head_with(link, cutpoints=(-1.5, -0.5, 0.5, 2.0)):
    head = OrdinalHead(FIVE, link).double()
    head.set_cutpoints(torch.tensor(cutpoints, dtype=torch.float64))
    return head


@each_link
def test_probabilities_and_expected_rating_follow_the_equation(link):
    score = Score(torch.tensor([0.3]).double(), torch.tensor([4.0]).double())
    below = [0, *CDF[link].cdf([(c - 0.3) / 2 for c in (-1.5, -0.5, 0.5, 2.0)]), 1]
    expected = torch.tensor(below).diff()
    torch.testing.assert_close(head_with(link).probabilities(score)[0], expected)
    assert head_with(link).predict(score).item() == pytest.approx(expected.numpy() @ FIVE.values)


@each_link
def test_gradcheck(link):
    head, rating = head_with(link), torch.tensor([1.0, 2, 3, 4, 5, 1, 5]).double()
    head.forward = lambda score: head.loss(Score(score), rating)
    score = torch.tensor([0.2, -1, 3, 0, -2.5, 9, 9]).double().requires_grad_()
    raw = head.first_and_log_gaps.detach().clone().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda s, r: functional_call(head, {"first_and_log_gaps": r}, s), (score, raw)
    )


@each_link
def test_cutpoints_and_likelihood_equal_those_of_r_clm(link):
    here = Path(__file__).parent
    sample = torch.tensor(pd.read_csv(here / "clm_sample.csv").to_numpy())
    expected = pd.read_csv(here / "clm_expected.csv").query("link == @link").estimate.tolist()
    head, scores = head_with(link), sample[:, :3] @ torch.tensor(expected[4:7], dtype=torch.float64)
    for _ in range(15):
        head.refit(scores, sample[:, 3])
    assert head.cutpoints().tolist() == pytest.approx(expected[:4], abs=1e-4)
    assert -head.loss(Score(scores), sample[:, 3]).sum().item() == pytest.approx(
        expected[7], abs=1e-4
    )


@pytest.mark.parametrize("score", [-35.0, 35.0])
def test_far_tails_are_accurate_in_float32(score):
    near = abs(-0.5 - score) if score < 0 else abs(0.5 - score)
    found = (
        head_with("probit")
        .float()
        .log_likelihood(Score(torch.tensor([score])), torch.tensor([3.0]))
    )
    assert found.item() == pytest.approx(stats.norm.logsf(near), rel=1e-5)


@each_link
@given(st.lists(st.floats(-6, 2), min_size=4, max_size=4), st.floats(-200, 200))
def test_any_parameters_give_a_distribution_and_finite_gradients(link, raw, value):
    head = OrdinalHead(FIVE, link)
    head.first_and_log_gaps.data = torch.tensor(raw)
    score = torch.full((5,), value, requires_grad=True)
    head.loss(Score(score), torch.arange(1.0, 6)).sum().backward()
    assert (head.cutpoints().diff() > 0).all()
    assert head.probabilities(Score(score)).sum(1).tolist() == pytest.approx([1] * 5, abs=1e-4)
    assert score.grad.isfinite().all() and head.first_and_log_gaps.grad.isfinite().all()
    assert 1 <= head.predict(Score(score))[0] <= 5


@each_link
def test_cutpoints_start_from_the_frequencies(link):
    head = OrdinalHead(FIVE, link)
    head.start(torch.tensor([1.0] * 100 + [2] * 200 + [4] * 400 + [5] * 300).repeat(10))
    chances = head.probabilities(Score(torch.zeros(1)))[0]
    assert chances.tolist() == pytest.approx([0.1, 0.2, 0, 0.4, 0.3], abs=1e-3)
    assert chances[2] > 0


def test_gaussian_head_integrates_between_midpoints_and_stays_on_the_scale():
    head = GaussianHead(FIVE)
    head.start(torch.tensor([1.0, 5.0]))
    head.calibrate(Score(torch.zeros(2)), torch.tensor([2.0, 4.0]))
    score = Score(torch.tensor([0.25, 9.0]))
    below = [0, *stats.norm(3.5, 1).cdf([1.5, 2.5, 3.5, 4.5]), 1]
    assert head.probabilities(score)[0].tolist() == pytest.approx(
        torch.tensor(below).diff(), abs=1e-6
    )
    assert head.predict(score).tolist() == [3.5, 5]


def test_gaussian_head_gives_a_density_on_a_continuous_scale():
    head = GaussianHead(Scale(-10, 10))
    head.start(torch.tensor([-3.0, 5.0]))
    found = head.log_likelihood(Score(torch.tensor([0.5])), torch.tensor([7.0]))
    assert found.item() == pytest.approx(-0.5 - math.log(4 * math.sqrt(2 * math.pi)))


@given(
    st.sampled_from([*LINKS]),
    st.lists(st.floats(-12, 12), min_size=2, max_size=2),
    st.floats(0.05, 9),
)
def test_a_higher_score_never_lowers_the_prediction_or_the_chance_of_a_high_rating(
    link, means, variance
):
    mean = torch.tensor(sorted(means), dtype=torch.float64)
    head, score = head_with(link), Score(mean, torch.full_like(mean, variance))
    prediction, liking = head.predict(score), head.liking(score)
    assert 1 <= prediction[0] <= prediction[1] + 1e-12 and prediction[1] <= 5
    assert liking[0] <= liking[1] + 1e-12
    torch.testing.assert_close(liking, head.probabilities(score)[:, 3:].sum(1))
