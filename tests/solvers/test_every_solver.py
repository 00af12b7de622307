"""What all three solvers owe their users."""

import numpy as np
import pandas as pd
import pytest
from helpers import CUTPOINTS, FILES, GENRE_EFFECTS, SHORT, YEAR_EFFECTS, parameters, planted, train

import starcast
from starcast.models.factorization import BIASES

pytestmark = pytest.mark.parametrize("solver", SHORT)


def test_planted_cutpoints_and_year_and_genre_effects_are_recovered(solver):
    planted(rank=0)
    longer = {
        "gibbs": ["solver.sweeps=60"],
        "autograd": ["solver.epochs=30", "solver.patience=null"],
    }
    overrides = [*SHORT[solver], *longer.get(solver, ["solver.epochs=20"]), "data.val_fraction=0"]
    model = starcast.load(
        train(*FILES, *overrides, "model.rank=0", "head.link=probit").folder, "cpu"
    ).model
    noise = 1.0
    if model.scorer.uncertainty:  # the sampler's scores are in units of its own
        noise = model.scorer.uncertainty.user_noise[-1].sqrt()
    assert (model.head.cutpoints().diff() / noise).tolist() == pytest.approx(
        np.diff(CUTPOINTS), abs=0.08
    )
    genres, years = model.scorer.genre_bias / noise, model.scorer.year_bias / noise
    assert genres.tolist() == pytest.approx(list(GENRE_EFFECTS.values()), abs=0.1)
    assert (years - years.mean()).tolist() == pytest.approx(list(YEAR_EFFECTS.values()), abs=0.1)


@pytest.mark.parametrize("head", ["ordinal", "gaussian"])
def test_factors_learn_taste_that_biases_cannot(solver, head):
    planted()
    longer = {"autograd": ["solver.epochs=15"], "sgd": ["solver.epochs=20"]}.get(
        solver, ["solver.sweeps=80"]
    )
    flat, full = (
        train(*FILES, *SHORT[solver], *longer, f"head={head}", f"model.rank={rank}").metrics
        for rank in (0, 3)
    )
    assert full["test/rmse"] < flat["test/rmse"] - 0.05
    assert full["test/nll"] < flat["test/nll"] - 0.05


@pytest.mark.parametrize("off", [["user_bias", "year_bias"], ["item_bias"], ["genre_bias"], BIASES])
def test_a_bias_that_is_switched_off_stays_zero(solver, off):
    planted(users=100, rank=0)
    state = parameters(train(*FILES, *SHORT[solver], *(f"model.{name}=false" for name in off)))
    assert {name for name in BIASES if not state[f"scorer.{name}"].any()} == set(off)
    if "genre_bias" not in off:
        comedy, drama, _ = state["scorer.genre_bias"]
        assert comedy < -0.1 and drama > 0.1


def test_new_items_are_predicted_from_genres_and_year(solver):
    frame = planted()
    new = frame[frame.item >= 160]
    frame[frame.item < 160].drop(columns="score").to_csv("ratings.csv", index=False)
    run = train(*FILES, *SHORT[solver], "model.rank=3")
    model, pairs = starcast.load(run.folder), new[["user", "item"]]
    described, unknown = model.predict(pairs), model.predict(pairs.assign(item="?"))
    assert described.attrs == unknown.attrs == {"unknown_users": 0, "unknown_items": len(new)}
    errors = [((p.prediction - new.rating) ** 2).mean() ** 0.5 for p in (described, unknown)]
    assert errors[0] < errors[1] - 0.05 and errors[1] < new.rating.std()
    nobody = model.predict(pd.DataFrame({"user": ["?"], "item": ["?"]}))
    assert nobody.prediction[0] == pytest.approx(frame.rating.mean(), abs=0.25)


@pytest.mark.parametrize("continuous", [False, True])
def test_rescaling_the_ratings_rescales_the_predictions(solver, continuous):
    frame = planted(users=80, items=60)
    frame["rating"] = frame.score.round(3) if continuous else frame.rating
    predictions = []
    for factor, shift in ((1, 0), (16, -64)):
        frame.assign(rating=frame.rating * factor + shift).to_csv("ratings.csv", index=False)
        run = train(*FILES, *SHORT[solver], "data.val_fraction=0", "data.test_fraction=0")
        model = starcast.load(run.folder)
        assert bool(model.model.head.scale.levels) != continuous
        predictions.append((model.predict(frame).prediction - shift) / factor)
    np.testing.assert_allclose(*predictions, atol=0.02)


@pytest.mark.parametrize(
    "text", ["a,x,1\na,y,5\n", "a,x,0\nb,x,1\nc,x,1\n", "a,x,2,100\nb,y,4,900000\nc,z,3,900000\n"]
)
def test_the_smallest_data_sets_give_sensible_models(solver, text, tmp_path):
    (tmp_path / "r.csv").write_text(text)
    run = train("data=file", "data.path=r.csv", *SHORT[solver])
    result = starcast.load(run.folder).predict("r.csv", probabilities=True)
    ratings = pd.read_csv("r.csv", header=None)[2]
    assert result.prediction.between(ratings.min(), ratings.max()).all()
    np.testing.assert_allclose(result.filter(like="p_").sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    "levels",
    [
        [0, 1],
        range(11),
        range(1, 101),
        np.arange(1, 11) / 2,
        [1, 2, 4, 5],
        np.arange(-1000, 1001) / 100,
    ],
    ids=["0/1", "0 to 10", "1 to 100", "half stars", "unused level", "continuous"],
)
def test_the_defaults_learn_on_every_scale(solver, levels):
    frame = planted(users=100, items=60, density=0.5, rank=0)
    frame["rating"] = np.array(levels)[pd.qcut(frame.score, len(levels), labels=False)]
    test = frame.sample(frac=0.1, random_state=0)
    short = {"solver.sweeps": 40} if solver == "gibbs" else {}
    model = starcast.fit(
        frame.drop(test.index)[["user", "item", "rating"]], solver=solver, settings=short
    )
    assert model.evaluate(test[["user", "item", "rating"]])["test/rmse"] < 0.65 * frame.rating.std()
