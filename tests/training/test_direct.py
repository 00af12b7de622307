import os

import pandas as pd
import pytest
import torch
from helpers import FILES, planted, train

import starcast
from starcast import StarcastError
from starcast.training.config import compose
from starcast.training.direct import configure
from starcast.training.settings import check

UNSPLIT = ["data.test_fraction=0", "data.val_fraction=0", "trainer.progress=false", "logger=none"]


@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {"solver": "autograd", "head": "ordinal", "model.rank": 3},
        {"experiment": "fast"},
        {"model": "neighbours"},
    ],
)
def test_the_defaults_are_those_of_the_command(chosen):
    words = [f"{key}={value}" for key, value in chosen.items()]
    assert check(configure(chosen)) == check(compose([*words, *UNSPLIT]))


def test_frames_give_the_commands_model_and_no_files():
    planted(users=60, items=40)
    before = os.listdir()
    frames = (pd.read_csv(f"{name}.csv") for name in ("ratings", "items", "users"))
    model = starcast.fit(*frames, rank=2, seed=3, device="cpu", settings={"solver.sweeps": 10})
    assert os.listdir() == before
    run = train(*FILES, *UNSPLIT, "model.rank=2", "seed=3", "solver.sweeps=10")
    pd.testing.assert_frame_equal(model.recommend(), starcast.load(run.folder, "cpu").recommend())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "adam"}, "there is no solver=adam"),
        ({"settings": {"solver.lr": 1}}, "solver.lr does not apply here"),
        ({"settings": {"out": "x"}}, "starcast.train only"),
        ({"rank": -1}, "model.rank must be"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(StarcastError, match=message):
        starcast.fit(pd.DataFrame(), **options)


class Biases(torch.nn.Module):
    def __init__(self, users, items):
        super().__init__()
        self.items = torch.nn.Embedding(items, 1)

    def forward(self, user, item, time):
        return self.items(item)[:, 0]


def test_a_users_own_scorer_is_trained_saved_and_ranked():
    ratings = planted(users=100, items=30, rank=0).drop(columns="score")
    settings = {"solver.lr": 0.3, "data.val_fraction": 0}
    model = starcast.fit(ratings, scorer=Biases, settings=settings)
    means = ratings.groupby("item").rating.transform("mean")
    assert (model.predict(ratings).prediction - means).abs().mean() < 0.1
    model.save("model")
    with pytest.raises(StarcastError, match="has its own scorer"):
        starcast.load("model")
    lists = starcast.load("model", scorer=Biases).recommend("new", n=30, by="rating")
    assert len(lists) == 30 and lists.prediction.is_monotonic_decreasing
