"""model=sequence, on synthetic users who walk along the items."""

from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_identical, curve, interrupted, onnx_outputs, parameters, train

import starcast
from starcast import StarcastError
from starcast.models.transformer import Transformer

ITEMS = 90
WALKS = ["data=file", "data.path=walks.csv", "data.last_n=2", "model.rank=2"]
CHAIN = ["solver.sweeps=6", "solver.burn_in=2", "solver.sweeps_per_epoch=2"]
SMALL = [*WALKS, *CHAIN, "model=sequence", "model.width=16", "model.length=8", "solver.lr=0.03"]
BRIEF = [*SMALL, "solver.epochs=2", "refit=null"]


def walks(users=200, ordered=True):
    """Each rates 16 items, in steps of one or two, and is generous or harsh for 8 at a time."""
    rng = np.random.default_rng(0)
    step = np.arange(16) if ordered else rng.permuted(np.tile(np.arange(16), (users, 1)), axis=1)
    item = rng.integers(ITEMS, size=(users, 1)) + step * (1 + np.arange(users)[:, None] % 2)
    mood = rng.choice([1.7, 4.3], (users, 2)).repeat(8, 1) if ordered else 3
    table = {
        "user": np.arange(users).repeat(16),
        "item": item.ravel() % ITEMS,
        "rating": (mood + rng.normal(0, 0.6, item.shape)).round().clip(1, 5).ravel(),
        "time": 1_500_000_000 + np.tile(np.arange(16), users) * 200_000,
    }
    (frame := pd.DataFrame(table)).to_csv("walks.csv", index=False)
    return frame


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("sequence")):
        frame = walks()
        return frame, train(
            *SMALL,
            "solver.epochs=8",
            "solver.batch_size=100",
            "solver.lr=0.015",
            "solver.horizon=2",
            f"out={folder}/run",
        )


def test_it_beats_the_default_model_on_both_outputs(learned):
    walks()
    run, plain = learned[1], train(*WALKS, *CHAIN, "data.split=last", "refit=train+val").metrics
    assert run.metrics["test/ndcg@10"] > plain["test/ndcg@10"] + 0.15
    assert run.metrics["test/rmse"] < plain["test/rmse"] - 0.04
    assert curve(run, "val/ndcg@10").keys() == curve(run, "val/rmse").keys() == set(range(1, 9))


def test_it_is_no_worse_where_order_carries_nothing():
    walks(ordered=False)
    ours, plain = train(*BRIEF).metrics, train(*WALKS, *CHAIN, "data.split=last").metrics
    assert ours["val/rmse"] < plain["val/rmse"] + 0.01
    assert ours["val/ndcg@10"] > plain["val/ndcg@10"] - 0.02


def test_held_out_rows_and_the_order_of_ties_change_nothing():
    frame = walks(60)
    step = frame.groupby("user").cumcount()
    frame["time"] -= (step % 4 * 200_000).where(step < 12, 0)  # ties of four
    frame.to_csv("walks.csv", index=False)
    first = train(*BRIEF)
    tested = frame[step >= 14].assign(rating=1, item=lambda own: (own.item + 45) % ITEMS)
    other = pd.concat([frame[step < 14], tested]).drop_duplicates(["user", "item"])
    other = other.groupby("user").filter(lambda own: len(own) == 16)
    frame = pd.concat([other, frame[~frame.user.isin(other.user)]])
    frame.sample(frac=1, random_state=0).to_csv("walks.csv", index=False)
    second = train(*BRIEF)
    assert second.metrics["test/rmse"] != first.metrics["test/rmse"]
    torch.testing.assert_close(parameters(first), parameters(second), rtol=0, atol=1e-5)


def test_a_state_depends_on_no_later_rating():
    network = Transformer(5, 8, 2, 2, 6, 0)
    for table in network.parameters():
        torch.nn.init.normal_(table)
    given = [torch.randn(1, 6, 8), torch.zeros(1, 6).long(), torch.arange(6.0)[None]]
    later = [torch.cat([own[:, :4], own[:, 4:] + 3], 1) for own in given]
    before, after = (network(*own, torch.tensor([0])) for own in (given, later))
    assert before[:, :4].equal(after[:, :4]) and not before[:, 4:].allclose(after[:, 4:])


def test_the_past_is_not_corrected_by_what_came_later(learned):
    model = starcast.load(learned[1].folder, "cpu")
    terms = model.explain(0, 5).terms.set_index("term").score
    user, item = (
        torch.tensor([0, 0]),
        torch.tensor([model.trained.catalogue.ids[1].index("5").as_py()] * 2),
    )
    scorer, time = model.model.scorer, torch.tensor([1.4e9, 1.6e9], dtype=torch.float64)
    added = (
        scorer(user, item, time).mean - super(type(scorer), scorer).forward(user, item, time).mean
    )
    assert added.tolist() == pytest.approx([0, terms["recent ratings"]], abs=1e-5)
    assert abs(terms["recent ratings"]) > 0.01


def test_a_new_rating_changes_the_list_at_once(learned):
    model = starcast.load(learned[1].folder, "cpu")
    for user in ("0", "newcomer"):
        for start in (10, 60):
            items = np.arange(start, start + 5)
            new = pd.DataFrame(
                {"user": user, "item": items, "rating": 5, "time": 1.6e9 + items * 2e5}
            )
            lists = [model.fold_in(own).recommend(n=5) for own in (new, new[::-1])]
            pd.testing.assert_frame_equal(*lists)
            assert lists[0].item.astype(int).between(start + 5, start + 15).sum() >= 3


def test_an_export_holds_no_history_but_takes_one_in(learned):
    frame, run = learned
    model, pairs = starcast.load(run.folder, "cpu"), frame[["user", "item"]][::40].astype(str)
    starcast.export(run.folder, "plain")
    stored = parameters("plain")
    for name in ("items", "levels", "times", "last", "shift", "next"):
        assert not stored[f"scorer.user_{name}"].any()
    new = frame[frame.user == 3].drop(columns="user")
    lists = (own.fold_in(new).recommend().item for own in (model, starcast.load("plain", "cpu")))
    assert len(set.intersection(*map(set, lists))) >= 9
    starcast.export(run.folder, "onnx", "onnx", with_history=True)
    expected = model.predict(pairs, True).iloc[:, 2:]
    np.testing.assert_allclose(onnx_outputs("onnx", pairs), expected, atol=1e-5)
    every = model.predict(pd.DataFrame({"user": 3, "item": range(ITEMS)}))
    best = every[~every.item.isin(new.item)].prediction.nlargest(5)
    np.testing.assert_allclose(model.recommend(3, 5, by="rating").prediction, best, atol=1e-5)


def test_it_resumes_exactly(monkeypatch):
    walks(60)
    words = [*BRIEF, "refit=train+val"]
    interrupted(monkeypatch, 11, *words, "out=broken")
    assert_identical(train(*words, "out=broken", "resume=true"), train(*words))


def test_sweeps_processes_and_compiling(monkeypatch):
    walks(60)
    swept = train(*BRIEF, "-m", "solver.lr=0.00001,0.03", "solver.epochs=4")
    assert swept.metrics["trial"] == 1 and swept.metrics["test/ndcg@10"] > 0.2
    words = [*BRIEF, "model.dropout=0", "logger=none"]
    single, spread = train(*words), train(*words, "trainer.devices=2")
    torch.testing.assert_close(parameters(single), parameters(spread), atol=0.02, rtol=0)

    compile, graphs = torch.compile, []
    backend = lambda graph, _: graphs.append(graph) or graph  # noqa: E731 (Inductor takes a minute)
    monkeypatch.setattr(
        torch, "compile", lambda f, **o: compile(f, backend=backend, fullgraph=True, **o)
    )
    assert_identical(train(*words, "solver.compile=true"), single)
    assert graphs


def test_clicks_in_order():
    frame = walks().drop(columns="rating")
    settings = {"model": "sequence", "model.width": 16, "model.length": 8, "solver.epochs": 5}
    model = starcast.fit(
        frame, device="cpu", settings=settings | {"data.columns.rating": False, "solver.lr": 0.03}
    )
    following = (frame[frame.user == 0].item.iloc[-1] + 1) % ITEMS
    assert str(following) in model.recommend(0, 3).item.tolist()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("data.columns.time=false", "needs times"),
        ("data.split=random", "needs data.split=last or time"),
        ("list_users=0", "needs lists"),
        ("model.heads=3", "multiple of model.heads"),
    ],
)
def test_refusals(words, message):
    walks(10)
    with pytest.raises(StarcastError, match=message):
        train(*BRIEF, words)
