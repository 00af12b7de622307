"""The exposure group, the metrics of the lists in a run, and clicks."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FILES, SHORT, curve, planted, train

import starcast
from starcast import StarcastError
from starcast.data.history import Csr
from starcast.models.low_rank import LowRank

CLICKS = ["data=file", "data.path=clicks.csv", "data.columns.rating=false"]


def clicks():
    """Users keep to one of eight groups of 20 items."""
    chance = np.where(np.arange(160)[:, None] % 8 == np.arange(160) // 20, 0.6, 0.01)
    user, item = np.nonzero(np.random.default_rng(0).random(chance.shape) < chance)
    (frame := pd.DataFrame({"user": user, "item": item})).to_csv("clicks.csv", index=False)
    return frame


def test_the_low_rank_model_is_ease_where_the_rank_suffices():
    rng = np.random.default_rng(0)
    rated = (rng.random((5, 40)) < 0.5)[rng.integers(5, size=60)]
    rated = rated[:, rated.any(0)]
    counts = (torch.tensor(rated.sum(axis)) for axis in (1, 0))
    found = LowRank(5, 3.0, 0, 0.99, 4, 0)(Csr.of(*rated.nonzero(), 60), *counts)
    gram = rated.T.astype(float) @ rated
    penalty = 3 * np.linalg.eigvalsh(gram)[-5] * (60 / rated.sum()) ** 0.5
    inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))
    ease = rated @ (np.eye(len(gram)) - inverse / inverse.diagonal())
    np.testing.assert_allclose(
        (found.user_factors @ found.item_factors.T)[~rated], ease[~rated], atol=1e-3
    )


def test_a_run_reports_its_lists_unless_it_is_fast():
    planted(users=120, items=60)
    run = train(*FILES, *SHORT["sgd"], "exposure.rank=5", "out=run")
    for part in ("val", "val/popular", "test", "popular"):
        assert all(0 < run.metrics[f"{part}/{n}@10"] <= 1 for n in ("ndcg", "recall", "coverage"))
    kept = curve(run, "val/ndcg@10")[run.metrics["epochs"]]
    assert kept == pytest.approx(run.metrics["val/ndcg@10"], abs=1e-6)
    starcast.export("run/checkpoints/best.ckpt", "best", with_history=True)
    assert starcast.load("best").trained.exposure.evidence.shape[1] == 5
    few = train("from=run/config.yaml", "list_users=2")
    assert few.metrics["test/coverage@10"] <= 20 / 60 < run.metrics["test/coverage@10"]
    assert not [name for name in train(*FILES, "experiment=fast").metrics if "@" in name]


def test_clicks_train_the_exposure_model_alone():
    frame = clicks()
    run = train(*CLICKS, "-m", "exposure=popularity,low_rank")
    assert run.metrics["trial"] == 1 and not [name for name in run.metrics if "rmse" in name]
    assert run.metrics["test/ndcg@10"] > 4 * run.metrics["popular/ndcg@10"]
    model = starcast.load(run.folder)
    lists = model.recommend(3, n=3)
    assert list(lists) == ["user", "rank", "item", "title"]
    assert (lists.item.astype(int) // 20 == 3).all()
    new = model.fold_in(pd.DataFrame({"item": [40, 41, 42, 43]})).recommend(n=3)
    assert (new.item.astype(int) // 20 == 2).all()
    assert model.evaluate(frame)["test/ndcg@10"] == run.metrics["test/ndcg@10"]
    with pytest.raises(StarcastError, match="no ratings to predict"):
        model.predict(frame)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("solver=sgd", "exposure model alone"),
        ("model.rank=8", "exposure model alone"),
        ("sweep.objective=val/rmse", "objective of the lists"),
        ("data.scale=[1,5]", "data.scale needs ratings"),
        ("exposure.rank=0", "exposure.rank must be at least 1"),
    ],
)
def test_what_clicks_cannot_use_is_refused(word, message):
    clicks()
    with pytest.raises(StarcastError, match=message):
        train(*CLICKS, word)


def test_a_new_user_is_predicted_like_the_items_raters():
    """People here rate only what suits them, so the mean user's taste would be too low."""
    rng = np.random.default_rng(0)
    fit = rng.choice([-1, 1], (200, 1)) * rng.choice([-1, 1], 60)
    user, item = np.nonzero(rng.random(fit.shape) < np.where(fit > 0, 0.6, 0.15))
    rating = (3 + 1.5 * fit[user, item] + rng.normal(0, 0.4, len(user))).round().clip(1, 5)
    frame = pd.DataFrame({"user": user, "item": item, "rating": rating})
    model = starcast.fit(frame, rank=2, settings={"solver.sweeps": 30})
    assert model.predict(frame.assign(user="new")).prediction.mean() == pytest.approx(
        rating.mean(), abs=0.05
    )
