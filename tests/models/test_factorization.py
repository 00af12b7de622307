import math

import pytest
import torch

from starcast.models.factorization import Factorization
from starcast.models.time_terms import DAY, Drift, WindowBias


@pytest.mark.parametrize("repeats", [1, 5])
def test_the_score_is_the_sum_of_its_terms(repeats):
    genres = torch.tensor([[1, 1], [0, 1], [0, 0]], dtype=torch.bool)
    scorer = Factorization(2, 2, torch.tensor([0, 1, 1]), 1, genres)
    values = {
        "user_factors": [[1, 2], [0, 0]],
        "item_factors": [[3, 4], [5, 6], [0, 0]],
        "user_bias": [0.5, 0],
        "item_bias": [0.25, -1, 0],
        "year_bias": [100],
        "genre_bias": [1000, 2000],
    }
    for name, value in values.items():
        getattr(scorer, name).data = torch.tensor(value).float()
    score = scorer(torch.tensor([0, 1] * repeats), torch.tensor([0, 1] * repeats))
    assert score.mean.tolist() == [11 + 0.75 + 100 + 3000, -1 + 2000] * repeats


def days(*values):
    return torch.tensor(values, dtype=torch.float64) * DAY


def test_drift_holds_its_last_value_in_the_future_and_without_a_time():
    drift = Drift.spanning(1, torch.zeros(2, dtype=torch.int32), days(10, 13))
    drift.slope += 2
    found = drift(torch.zeros(5, dtype=torch.int32), days(0, 11, 13, 500, math.nan))
    assert found.tolist() == pytest.approx([x * math.log(4) for x in (-1, 0, 1, 1, 1)], abs=1e-6)


def test_mood_only_applies_to_the_same_user_on_the_same_day():
    mood = WindowBias(2)
    mood.keys = mood.key(torch.tensor([0, 1]), days(-3.2, 5.5))
    mood.effect += torch.tensor([1, 2])
    mood.variance += 7
    effect, variance = mood(torch.tensor([0, 1, 0, 1, 1]), days(-3.9, 5.1, 5.5, 6, math.nan))
    assert (effect.tolist(), variance.tolist()) == ([1, 2, 0, 0, 0], [0, 0, 7, 7, 7])
