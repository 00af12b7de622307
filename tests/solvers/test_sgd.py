import pytest
import torch
from backends import CARD, linux_only
from helpers import FILES, parameters, planted, solved, solver_for, train

import starcast
from starcast import StarcastError, kernels
from starcast.evaluation.metrics import Forecast, measure
from starcast.kernels import reference_sgd
from starcast.kernels.interface import STEP
from starcast.models.model import Batch
from starcast.solvers import objective

COMMON = [*FILES, "model.rank=3", "data.val_fraction=0"]


def rmse(solver):
    problem = solver.problem
    return measure(Forecast.of(problem.model, Batch.of(problem.dataset.test, problem.device)), "")[
        "/rmse"
    ]


@pytest.mark.parametrize("head", [["head=gaussian"], ["head.link=logit"], ["head.link=cloglog"]])
def test_sgd_and_autograd_reach_the_same_minimum(head):
    planted(users=150, items=100)
    shared = [*COMMON, *head, "solver.l2_user=0.08", "solver.l1_item=0.01"]
    solver = solved(*shared, "solver=sgd", "solver.epochs=150")
    run = train(
        *shared, "solver=autograd", "solver.epochs=150", "solver.lr=0.05", "solver.batch_size=2000"
    )
    batch, costs = solver.problem.train, objective.costs(solver.settings, solver.unit)
    values = []
    for model in (solver.problem.model, starcast.load(run.folder, "cpu").model):
        penalty = model.scorer.regularizer(costs, solver.problem.counts()).penalty()
        values.append((model.head.loss(model(batch), batch.rating).sum() + penalty).item())
    assert values[0] == pytest.approx(values[1], rel=2e-3)


def test_l1_and_l2_act_on_their_own_side():
    planted()

    def factors(*costs):
        state = parameters(train(*COMMON, "solver=sgd", *costs))
        return state["scorer.user_factors"][:-1], state["scorer.item_factors"][:-1]

    users, items = factors("solver.l1_user=0.1", "solver.l2_item=0")
    assert (users == 0).float().mean() > 0.03 and (items != 0).all()
    users, items = factors("solver.l2_user=0.005", "solver.l2_item=0.2", "solver.l2_row=0")
    assert users.std() > 2 * items.std()


def test_minibatches_come_close_to_the_cpu_kernel():
    planted()
    exact = rmse(solved(*COMMON, "solver=sgd"))
    batched = rmse(solved(*COMMON, "solver=sgd", "solver.kernels=torch", device=CARD))
    assert batched == pytest.approx(exact, abs=0.005)


@linux_only
def test_stale_reads_converge_where_few_items_have_all_the_ratings(monkeypatch):
    planted(users=3000, items=8, density=0.9)
    exact = rmse(solved(*COMMON, "solver=sgd", "solver.epochs=40"))
    triton = kernels.load("triton", "sgd")
    monkeypatch.setattr(triton, "MIN_ROUNDS", 4)  # hundreds of updates to each item at once
    monkeypatch.setattr(reference_sgd, "schedule", triton.schedule)
    name = "triton" if CARD.type == "cuda" else "torch"
    stale = solved(*COMMON, "solver=sgd", "solver.epochs=40", f"solver.kernels={name}", device=CARD)
    assert stale.schedules[0].batch > 280
    assert rmse(stale) == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("solver", [["solver=sgd"], ["solver=autograd", "solver.optimizer=SGD"]])
def test_divergence_names_the_setting(solver, tmp_path):
    with pytest.raises(StarcastError, match=r"diverged.*solver\.lr"):
        train(
            *solver,
            "head=gaussian",
            "solver.lr=5000",
            "solver.l2_user=0",
            "solver.l2_row=0",
            "out=run",
        )
    assert not (tmp_path / "run/model").exists()


def test_steps_shrink_as_the_factors_grow():
    planted()
    solver = solver_for(*COMMON, "solver=sgd", "head=gaussian", "solver.lr=2")
    solver.users.factors[:, :3] = 3
    solver.step(0, 0)
    assert solver.items.terms[:-1, STEP].max().item() == pytest.approx(2 / 27)


def test_any_optimizer_takes_its_options():
    run = train(
        "solver=autograd",
        "solver.epochs=1",
        "solver.optimizer=rmsprop",
        "+solver.options.alpha=0.5",
    )
    checkpoint = torch.load(run.folder / "checkpoints/last.ckpt")
    assert checkpoint["optimizer_states"][0]["param_groups"][0]["alpha"] == 0.5
