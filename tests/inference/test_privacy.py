"""What an export gives away."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import planted
from safetensors.torch import load_file
from scipy.optimize import nnls

import starcast
from starcast import StarcastError
from starcast.cli.main import main


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """A saved model of synthetic users in eight circles, with about six timed ratings each."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("sparse")
    own = np.arange(1500)[:, None] % 8 == np.arange(320) % 8
    user, item = np.nonzero(rng.random(own.shape) < np.where(own, 0.14, 0.002))
    frame = pd.DataFrame({"user": user, "item": item, "rating": rng.integers(1, 6, len(user))})
    frame["time"] = 1_500_000_000 + user * 4000 + rng.integers(0, 30, len(user))
    settings = {"solver.sweeps": 30, "solver.user_drift": True}
    starcast.fit(frame, rank=8, settings=settings).save(folder / "model")
    return folder / "model", frame


def recovered(folder, frame):
    """The share of 100 users whose exact set of items non-negative least squares finds."""
    trained = starcast.load(folder, "cpu").trained
    users, items = (np.array(ids.to_pylist(), int) for ids in trained.catalogue.ids)
    rows = trained.exposure.evidence[:-1].T.double()
    hits = []
    for user, factors in zip(users[:100], trained.exposure.user_factors, strict=False):
        weights = nnls(rows, factors[:-1], maxiter=10_000)[0]
        own = set(frame.item[frame.user == user])
        hits.append(set(items[np.argsort(-weights)[: len(own)]]) == own)
    return np.mean(hits)


def test_implicit_features_cannot_be_recovered_from_an_export(sparse):
    model, frame = sparse
    starcast.export(model, "plain")
    assert recovered(model, frame) > 0.8 and recovered("plain", frame) < 0.05
    stored = load_file("plain/parameters.safetensors")
    assert not [name for name in stored if "exposure.user" in name]


def test_an_export_holds_no_times(sparse):
    def time_terms(folder):
        state = load_file(Path(folder, "parameters.safetensors"))
        return [n for n, t in state.items() if t.numel() and t.double().abs().max() > 10_000]

    starcast.export(sparse[0], "plain")
    assert len(time_terms(sparse[0])) > 4 and not time_terms("plain")


def test_histories_given_when_serving_restore_the_lists(sparse):
    model, frame = sparse
    starcast.export(model, "plain")
    whole, plain = starcast.load(model), starcast.load("plain")
    pd.testing.assert_frame_equal(plain.recommend(exclude=frame), whole.recommend())
    lists = plain.recommend(n=3).astype({"user": int, "item": int})
    assert (lists.item % 8 == lists.user % 8).mean() > 0.1


def test_without_histories_the_lists_follow_the_taste_factors():
    rng = np.random.default_rng(0)
    own = np.arange(400)[:, None] % 2 == np.arange(100) % 2
    user, item = np.nonzero(rng.random(own.shape) < np.where(own, 0.6, 0.1))
    rating = 2 + 2 * own[user, item] + rng.integers(-1, 2, len(user))
    frame = pd.DataFrame({"user": user, "item": item, "rating": rating})
    starcast.fit(frame, rank=2, solver="sgd").save("model")
    starcast.export("model", "plain")
    exposure = [starcast.load(name, "cpu").trained.exposure for name in ("model", "plain")]
    scores = [(own.user_factors @ own.item_factors.T).view(-1) for own in exposure]
    assert torch.corrcoef(torch.stack(scores))[0, 1] > 0.7


def test_an_export_of_items_only_has_no_user_and_folds_anyone_in(study):
    main(["export", str(study / "run"), "-o", "items", "--items-only"])
    assert pd.read_parquet("items/users.parquet").empty
    state = load_file("items/parameters.safetensors")
    assert {len(tensor) for name, tensor in state.items() if "user_" in name} == {1}
    mine = pd.read_csv(study / "ratings.csv").query("user == 3")[["item", "rating"]]
    whole, bare = starcast.load(study / "run"), starcast.load("items")
    asked = mine.assign(user="new")
    pd.testing.assert_frame_equal(
        *(m.fold_in(mine).predict(asked) for m in (whole, bare)), atol=0.05
    )
    with pytest.raises(StarcastError, match="holds items only"):
        bare.recommend()
    with pytest.raises(StarcastError, match="no user to have a history"):
        starcast.export(study / "run", "both", with_history=True, items_only=True)


@pytest.mark.parametrize("exported", [False, True])
def test_a_known_users_new_ratings_add_to_their_earlier_ones(exported):
    ratings = planted(density=0.4).drop(columns="score")
    test = ratings[ratings.user < 60].sample(frac=0.3, random_state=0)
    train = ratings.drop(test.index)
    later = train[train.user < 60].sample(frac=0.5, random_state=0)
    whole, early = (
        starcast.fit(rows, rank=3, settings={"solver.sweeps": 40})
        for rows in (train, train.drop(later.index))
    )
    if exported:
        early.save("model")
        starcast.export("model", "plain")
        early = starcast.load("plain")

    def error(model):
        return ((model.predict(test).prediction - test.rating) ** 2).mean() ** 0.5

    added, afresh = early.fold_in(later), early.fold_in(later.assign(user=later.user + 1000))
    alone = afresh.predict(test.assign(user=test.user + 1000)).prediction - test.rating
    assert error(added) < error(whole) + 0.012 < min(error(early), (alone**2).mean() ** 0.5)
    one = later[:1].assign(rating=np.nan)
    asked = test[test.user == one.user.iloc[0]]
    pd.testing.assert_frame_equal(early.fold_in(one).predict(asked), early.predict(asked))
    if not exported:
        offered = added.recommend(n=200).astype({"user": int, "item": int})
        assert offered.merge(train).empty and len(offered) == 60 * 200 - len(train[train.user < 60])
