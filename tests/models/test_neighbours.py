from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FILES, dataset, planted, train

import starcast
from starcast import StarcastError
from starcast.models.neighbours import Neighbours, NeighbourSettings


def small(density):
    planted(users=25, items=20, density=density)
    return dataset(*FILES, "data.val_fraction=0")


def regressors(data, pairs, centred, shrinkage=0.0):
    scorer = Neighbours.of(
        starcast.DataDescription.of(data), **vars(NeighbourSettings(4, 3, centred, shrinkage, True))
    )
    return scorer.regressors(torch.tensor(pairs.user), torch.tensor(pairs.item)).numpy()


@pytest.mark.parametrize("density", [0.08, 0.5])
@pytest.mark.parametrize("centred", [False, True])
def test_a_training_rows_regressors_are_those_it_gets_when_deleted_and_predicted(centred, density):
    data = small(density)
    inside = regressors(data, data.train, centred, 5.0)
    for row in range(len(data.train)):
        own = np.arange(len(data.train)) == row
        deleted = replace(data, train=data.train[~own])
        np.testing.assert_allclose(
            regressors(deleted, data.train[own], centred, 5.0)[0], inside[row], rtol=0, atol=1e-7
        )


def by_definition(levels, sets, own, column, k, centred):
    """One side's regressors, from a dense matrix of levels and each row's set for Jaccard."""
    raters = levels[column].dropna()
    offset = (raters - levels.mean(axis=1)[raters.index]).sum() / (len(raters) + 5)
    blocks = [[], []]
    for v, level in raters.items():
        both = levels.loc[[own, v]].dropna(axis=1).to_numpy()
        pearson = np.corrcoef(both)[0, 1] if both.size and both.std(1).all() else 0
        jaccard = (sets[own] & sets[v]).sum() / max((sets[own] | sets[v]).sum(), 1)
        for block, similarity in zip(blocks, (jaccard, pearson), strict=True):
            value = (
                max(similarity, 0) * (level - levels.loc[v].mean() - offset) if centred else level
            )
            block.append((-round(similarity, 9), -both.shape[1], v, value))
    fill = [0 if centred else raters.mean()] * k
    nearest = [([entry[-1] for entry in sorted(block)] + fill)[:k] for block in blocks]
    return nearest[0] + nearest[1] + [offset] * centred


@pytest.mark.parametrize("centred", [False, True])
def test_regressors_follow_their_definition(centred):
    data = small(0.3)
    levels = np.full((data.user_rows, data.item_rows), np.nan)
    levels[data.train.user, data.train.item] = data.train.rating - 1
    levels = pd.DataFrame(levels)
    content = np.hstack([data.items.genres, data.items.year[:, None] == np.arange(3)])
    expected = [
        by_definition(levels, levels.notna().to_numpy(), user, item, 4, centred)
        + by_definition(levels.T, content, item, user, 3, centred)
        + data.users.blocks[0][user].tolist()
        for user, item in zip(data.test.user, data.test.item, strict=True)
    ]
    np.testing.assert_allclose(regressors(data, data.test, centred), expected, atol=1e-5)


def test_the_hybrid_is_trained_saved_and_used_like_any_model():
    ratings = planted(users=150, items=100)
    run = train(*FILES, "model=neighbours", "model.k_users=10", "model.k_items=10", "out=run")
    assert run.metrics["test/rmse"] < 0.88 * ratings.rating.std()
    model = starcast.load("run")
    # With the leak, training rows would score far better than held-out ones.
    assert (
        model.evaluate(ratings.drop(columns="score"))["test/rmse"] > run.metrics["test/rmse"] - 0.08
    )
    unknown = model.predict(pd.DataFrame({"user": ["?", "?", 1], "item": [1, "?", "?"]}))
    assert unknown.prediction.between(1.5, 4.8).all()
    assert model.recommend(1, by="rating").prediction.is_monotonic_decreasing
    with pytest.raises(StarcastError, match="consists of its training ratings"):
        starcast.export("run", "out")
    starcast.export("run/checkpoints/last.ckpt", "out", with_history=True)
    pd.testing.assert_frame_equal(starcast.load("out").recommend(), model.recommend())


@pytest.mark.parametrize(
    ("override", "limit", "message"),
    [
        (
            "seed=0",
            ("starcast.limits.memory_limit", lambda: 1e7),
            r"would need about [\d.]+ GB.*k_users",
        ),
        ("seed=0", ("starcast.models.neighbours.MAX_COMPARISONS", 1000), "would compare"),
        ("model.k_users=101", None, "must be 1 to 100"),
        ("solver=sgd", None, "solver=newton"),
        ("data.scale=[1,5]", None, "needs a discrete scale"),
    ],
)
def test_refusals_come_before_any_work(override, limit, message, monkeypatch, tmp_path):
    if limit:
        monkeypatch.setattr(*limit)
    with pytest.raises(StarcastError, match=message):
        train("model=neighbours", override, "out=run")
    assert not (tmp_path / "run").exists()
