from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from backends import BACKENDS, CARD
from helpers import FILES, SHORT, from_text, planted, solved, solver_for, train
from scipy import stats
from scipy.stats import kstest

import starcast
from starcast import kernels
from starcast.kernels import cpu_gibbs, reference_ratings
from starcast.kernels.interface import Draw, Groups
from starcast.kernels.reference_ratings import truncated_normal
from starcast.solvers.draws import Draws
from starcast.solvers.gibbs.average import truncation
from starcast.solvers.gibbs.cutpoints import Cutpoints
from starcast.solvers.gibbs.features import Design
from starcast.solvers.gibbs.layout import Layout
from starcast.solvers.gibbs.priors import LinearPrior, NoisePrior
from starcast.solvers.gibbs.side import RELAXATION
from starcast.world import World


@pytest.fixture
def draws():
    generator = torch.Generator().manual_seed(0)
    return Draws(SimpleNamespace(device=torch.device("cpu"), generator=lambda *_: generator), 0)


@pytest.mark.parametrize(("name", "device"), BACKENDS[: 3 if CARD.type == "cuda" else 2])
def test_rows_are_drawn_from_the_closed_form_posterior(name, device):
    """Thousands of rows with the same six ratings are as many chains of one Bayesian regression."""
    chains, kernel = 4000, kernels.load(name, "gibbs")
    q, mean, weight, y = (
        torch.randn(6, 16) / 2,
        torch.randn(16),
        torch.rand(6) + 0.5,
        torch.randn(6),
    )
    precision = torch.linspace(1, 4, 16)
    covariance = (precision.diag() + q.T * weight @ q).inverse()
    expected = covariance @ (precision * mean + q.T * weight @ y)

    index = torch.arange(6, dtype=torch.int32).repeat(chains).to(device)
    groups = Groups.of(torch.full((chains,), 6, device=device), index, kernel.PIECE)
    own, residual = torch.zeros(chains, 16, device=device), y.repeat(chains).to(device)
    for _ in range(25):
        prior = mean.repeat(chains, 1).to(device), precision.to(device)
        draw = Draw(*prior, torch.randn_like(own), RELAXATION)
        kernel.update_rows(
            groups, own, q.to(device), weight.repeat(chains).to(device), residual, draw
        )
    torch.testing.assert_close(own.mean(0).cpu(), expected, atol=0.05, rtol=0)
    torch.testing.assert_close(own.T.cov().cpu(), covariance, atol=0.06, rtol=0)


def test_the_whole_chain_matches_the_closed_form_for_biases():
    """With its precisions held fixed, the rank-0 Gaussian model is a linear regression."""
    from_text("a,x,1\na,y,2\nb,x,4\nb,z,5\nc,y,3\nc,z,5\nc,x,2\n")
    plain = ["model.rank=0", "head=gaussian", "solver.row_noise=false", "data.test_fraction=0"]
    solver = solver_for("data=file", "data.path=ratings.csv", "data.val_fraction=0", *plain)
    chain, batch = solver.chain, solver.problem.train
    biases = [side.effects["bias"] for side in (chain.users, chain.items)]
    design = torch.cat([torch.eye(3)[batch.user], torch.eye(3)[batch.item]], 1)
    covariance = (biases[0].prior.precision * torch.eye(6) + 3 * design.T @ design).inverse()
    expected = covariance @ design.T @ solver.problem.model.head.target(batch.rating) * 3

    samples = []
    for sweep in range(1500):
        chain.precision = torch.tensor([3.0])
        chain.iterate(0, Draws(solver.problem, sweep))
        samples.append(torch.cat([effect.values for effect in biases]))
    torch.testing.assert_close(torch.stack(samples).mean(0), expected, atol=0.025, rtol=0)
    torch.testing.assert_close(torch.stack(samples).T.cov(), covariance, atol=0.015, rtol=0)


def test_user_cutpoints_follow_their_posterior_by_quadrature(draws):
    users, level = 4000, torch.tensor([0, 1, 1, 1, 1, 2, 2], dtype=torch.int32)
    score, weight = torch.tensor([-1, -0.8, 0, 0.3, 0.9, 0.2, 1.5]), torch.full((7,), 2.0)
    layout = Layout(torch.full((users,), 7), cpu_gibbs, World())
    cutpoints = Cutpoints(torch.tensor([-0.3, 0.3]), level.repeat(users), layout, True, draws)
    for _ in range(40):
        for shard in layout.shards:
            rows = shard.rows.stop - shard.rows.start
            cutpoints.draw_errors(
                shard, score.repeat(rows), weight.repeat(rows), draws, reference_ratings
            )

    grid = torch.linspace(-3, 2, 2001)[:, None]
    edges = torch.cat([grid - 99, cutpoints.values(grid), grid + 99], 1)
    mass = [torch.special.ndtr((edges[:, level + k] - score) * weight.sqrt()) for k in (0, 1)]
    prior = torch.exp(-cutpoints.precision * (grid - cutpoints.mean) ** 2 / 2)
    posterior = (mass[1] - mass[0]).prod(1, keepdim=True) * prior
    mean = (grid * posterior).sum() / posterior.sum()
    deviation = (((grid - mean) ** 2 * posterior).sum() / posterior.sum()).sqrt()
    assert mean - cutpoints.mean > 0.15
    assert cutpoints.log_gaps.mean().item() == pytest.approx(mean.item(), abs=0.015)
    assert cutpoints.log_gaps.std().item() == pytest.approx(deviation.item(), abs=0.015)


@pytest.mark.parametrize(("lower", "upper"), [(-1e6, -1), (-0.5, 2), (3, 3.1), (3.5, 1e6)])
def test_truncated_normal(lower, upper):
    uniform = torch.linspace(0.01, 0.99, 50)
    found = truncated_normal(
        torch.full((50,), float(lower)), torch.full((50,), float(upper)), uniform
    )
    np.testing.assert_allclose(found, stats.truncnorm(lower, upper).ppf(uniform), atol=0.01)


def test_priors_learn_planted_weights_precisions_and_shape(draws):
    useful, useless = torch.randn(5000, 3), torch.randn(5000, 20)
    mean = useful @ torch.tensor([[1.0, 0], [-1, 0.5], [0, 0.2]])
    values = mean + torch.randn(5000, 2) * torch.tensor([0.5, 0.1])
    prior, noise = LinearPrior(Design.of([useful, useless]), 2, 0.2), NoisePrior(draws.device)
    for _ in range(10):
        prior.update(prior.sums(values), draws)
    assert prior.precision.tolist() == pytest.approx([4, 100], rel=0.1)
    assert (prior.mean() - mean).std() < 0.03
    assert prior.shrinkage[1] > 50 * prior.shrinkage[0]
    noise.update(draws.gamma(torch.full((5000,), 25.0)) / 25, draws)
    assert noise.shape.item() == pytest.approx(25, rel=0.1)


def test_truncation_is_the_best_low_rank_fit():
    a, b = torch.randn(60, 8), torch.randn(40, 8)
    left, right = truncation(((a.T @ a).double(), (b.T @ b).double()), 3)
    users, items = a @ left.float(), b @ right.float()
    u, s, vt = torch.linalg.svd(a @ b.T)
    torch.testing.assert_close(users @ items.T, u[:, :3] * s[:3] @ vt[:3], atol=0.02, rtol=0)


def test_planted_scores_are_recovered_by_a_compact_calibrated_model():
    frame = planted()
    solver = solved(*FILES, "model.rank=4", "data.test_fraction=0.3", device=CARD)
    model, data = solver.problem.model.cpu().requires_grad_(False), solver.problem.dataset
    user, item, rating = map(torch.tensor, (data.test.user, data.test.item, data.test.rating))
    score = model.scorer(user, item)
    pairs = [
        ids.take(index.numpy()).cast("int64")
        for ids, index in ((data.user_ids, user), (data.item_ids, item))
    ]
    truth = frame.set_index(["user", "item"]).score[
        list(zip(*(p.to_pylist() for p in pairs), strict=True))
    ]
    assert np.corrcoef(score.mean, truth)[0, 1] > 0.9

    high = model.head.probabilities(score, user)[:, 3:].sum(1)
    for part in high.argsort().tensor_split(4):
        assert high[part].mean().item() == pytest.approx(
            (rating[part] >= 4).float().mean().item(), abs=0.04
        )
    posterior = model.scorer.uncertainty.user_variance
    assert posterior[-1] > 2 * posterior[:-1].mean() > 0

    def size(module):
        return sum(t.numel() for t in module.state_dict().values() if t.is_floating_point())

    one_sample = size(solver.chain) - (16 - 4) * 500  # without the padding of its factors
    assert size(model) <= 4 * one_sample


def test_users_who_avoid_a_level_or_rate_erratically_are_told_apart():
    frame = planted(rank=0)
    frame.loc[(frame.user < 100) & (frame.rating == 2), "rating"] = 3
    erratic = frame.user >= 250
    frame.loc[erratic, "rating"] = frame.rating[erratic].sample(frac=1, random_state=0).to_numpy()
    frame.drop(columns="score").to_csv("ratings.csv", index=False)
    model = starcast.load(train(*FILES, "model.rank=0", "solver.sweeps=100").folder, "cpu")
    twos = model.predict(frame, probabilities=True).p_2
    assert twos[frame.user < 100].mean() < 0.03 < 0.1 < twos[frame.user >= 100].mean()
    unsure = model.predict(frame, probabilities=True).filter(like="p_")
    variance = unsure @ np.arange(1, 6) ** 2 - (unsure @ np.arange(1, 6)) ** 2
    assert variance[erratic].mean() > 1.05 * variance[frame.user.between(100, 249)].mean()


def test_new_users_are_predicted_from_their_attributes():
    frame = planted()
    new = frame[frame.user >= 240]
    frame[frame.user < 240].drop(columns="score").to_csv("ratings.csv", index=False)
    model = starcast.load(train(*FILES, *SHORT["gibbs"], "model.rank=3").folder)
    errors = [(model.predict(p).prediction - new.rating).std() for p in (new, new.assign(user="?"))]
    assert errors[0] < errors[1] - 0.02


def test_implicit_features_informs_taste():
    rng = np.random.default_rng(0)
    liking = np.outer(rng.choice([-1, 1], 1500), rng.choice([-1, 1], 100))
    user, item = np.nonzero(rng.random(liking.shape) < 0.05 + 0.03 * liking)
    rating = (3 + 0.8 * liking[user, item] + rng.normal(size=len(user))).round().clip(1, 5)
    pd.DataFrame({"user": user, "item": item, "rating": rating}).to_csv("r.csv", index=False)
    without, informed = (
        train(
            "data=file",
            "data.path=r.csv",
            "model.rank=2",
            "solver.sweeps=60",
            f"solver.rated_by={n}",
        )
        for n in (0, 16)
    )
    assert informed.metrics["test/rmse"] < without.metrics["test/rmse"] - 0.005


def test_moods_help_on_known_days_and_do_no_harm_without_a_time():
    planted(rank=0, timed=True)
    timed, untimed = (
        train(*FILES, *SHORT["gibbs"], "model.rank=0", *more).metrics
        for more in ([], ["data.columns.time=false"])
    )
    assert timed["test/rmse"] < untimed["test/rmse"] - 0.03
    assert timed["test/rmse"] + 0.03 < timed["test/rmse_no_time"] < untimed["test/rmse"] + 0.04
    assert "test/rmse_no_time" not in untimed


def test_the_pytorch_reference_walks_the_same_chain_as_the_kernel():
    planted(users=60, items=50, timed=True)
    brief = [
        *FILES,
        "model.rank=20",
        "head=gaussian",
        "solver.sweeps=6",
        "solver.user_drift=true",
        "solver.sweeps_per_epoch=3",
    ]
    fused, plain = (solved(*brief, f"solver.kernels={name}").chain for name in ("numba", "torch"))
    torch.testing.assert_close(fused.state_dict(), plain.state_dict(), atol=2e-3, rtol=2e-3)


def test_moods_stop_where_windows_hold_too_few_ratings_or_are_too_many(monkeypatch):
    planted(users=40, items=100, timed=True)  # about 7 ratings a day, and 1.3 in ten minutes
    moods = solver_for(*FILES).problem.model.scorer.window_biases
    assert [mood.seconds for mood in moods] == [86_400]
    monkeypatch.setattr("starcast.solvers.gibbs.assembly.MAX_WINDOWS", len(moods[0].keys) - 1)
    assert not solver_for(*FILES).problem.model.scorer.window_biases


def test_long_runs_of_random_numbers_have_their_distributions_and_do_not_repeat(draws):
    for draw, law in ((draws.normal, "norm"), (draws.uniform, "uniform")):
        first, second = draw(3, 100_001), draw(300_003)
        assert kstest(second, law).pvalue > 0.01
        pairs = torch.stack([first.view(-1)[2:], second[2:], second[1:-1], second[:-2]])
        assert (pairs.corrcoef() - torch.eye(4)).abs().max() < 0.01
