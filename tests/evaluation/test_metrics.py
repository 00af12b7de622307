import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from helpers import FILES, SHORT, planted, train
from hypothesis import given
from hypothesis import strategies as st

import starcast
from starcast.cli.main import main
from starcast.evaluation.concordance import concordance


def pair_by_pair(rows):
    marks = [
        (1 + np.sign(r - s) * np.sign(p - q)) / 2
        for (u, r, p), (v, s, q) in combinations(rows, 2)
        if u == v and r != s
    ]
    return pytest.approx(np.mean(marks)) if marks else None


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 11), st.integers(-4, 4)), max_size=50),
    st.sampled_from([1, 1 << 29]),  # such users leave no room for the level in a key
)
def test_concordance_equals_counting_every_pair(rows, spacing):
    user, rating, prediction = np.array(rows).reshape(-1, 3).T
    right, pairs = concordance(user * spacing, rating / 2, prediction / 3)
    assert (right / pairs if pairs else None) == pair_by_pair(rows)


@pytest.mark.parametrize("new", [8, 120])  # with few, the known rows' sums come from the whole's
def test_evaluate_follows_the_definitions_and_equals_metrics_json(capsys, new):
    test = planted().sample(400, random_state=0).astype({"item": str})
    test = test.sort_values("user")
    test.iloc[: 2 * new : 2, 1] = [f"new{n}" for n in range(new)]
    unknown = test.item.str.startswith("new")
    test.to_csv("test.csv", index=False)
    run = train(*FILES, *SHORT["sgd"], "data.test_path=test.csv")
    main(["evaluate", str(run.folder), "test.csv", "-o", "scores.json", "--device", "cpu"])
    scores = json.loads(Path("scores.json").read_text())
    assert scores == {k: v for k, v in run.metrics.items() if k.startswith(("test/", "popular/"))}
    assert f"{scores['test/unknown/rps']:.4f}" in capsys.readouterr().out

    model = starcast.load(run.folder, "cpu")
    assert model.evaluate(test) == scores
    for name, rows in {
        "test": test,
        "test/known": test[~unknown],
        "test/unknown": test[unknown],
    }.items():
        result = model.predict(rows, probabilities=True)
        above = 1 - result.filter(like="p_").to_numpy().cumsum(1)[:, :-1]
        gap = above - (rows.rating.to_numpy()[:, None] > np.arange(1, 5))
        cells = (above * 10).astype(int) + np.arange(4) * 10
        expected = {
            "count": len(rows),
            "rmse": pytest.approx(((result.prediction - rows.rating) ** 2).mean() ** 0.5, rel=1e-5),
            "rps": pytest.approx((gap**2).mean(), rel=1e-4),
            "ece": pytest.approx(
                np.abs(np.bincount(cells.ravel(), gap.ravel())).sum() / gap.size, abs=1e-3
            ),
            "fcp": pair_by_pair(list(zip(rows.user, rows.rating, result.prediction, strict=True))),
        }
        assert {key: scores[f"{name}/{key}"] for key in expected} == expected


def test_a_continuous_scale_has_no_level_metrics_and_off_scale_ratings_are_refused():
    frame = planted(users=40)
    frame.assign(rating=frame.score).to_csv("ratings.csv", index=False)
    run = train(*FILES, *SHORT["sgd"])
    assert run.metrics["test/fcp"] > 0.6 and not {"test/rps", "test/ece"} & run.metrics.keys()
    Path("bad.csv").write_text("1,1,0\n1,2,99\n")
    with pytest.raises(SystemExit, match=r"bad\.csv, line 2: '99' is off the rating scale"):
        main(["evaluate", str(run.folder), "bad.csv"])
