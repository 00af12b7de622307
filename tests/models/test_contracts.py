"""What every scorer, head and metric owes its users. A new YAML file joins these tests."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from backends import CARD
from helpers import FILES, OWN, onnx_outputs, planted, train

import starcast
from starcast import StarcastError
from starcast.models.model import Batch

ROOT = Path(__file__).parents[2]
DEVICE = "gpu" if CARD.type == "cuda" else "cpu"
APART = ("custom", "clicks", "sequence")  # the last two need other data, and have their own tests


def choices(group):
    files = [*ROOT.glob(f"conf/{group}/*.yaml"), *ROOT.glob(f"tests/own/{group}/*.yaml")]
    return sorted(f"{group}={file.stem}" for file in files if file.stem not in APART)


OWN_CODE = {
    "model=mlp": {"scorer": "own_models.Mlp"},
    "model=content": {"scorer": "own_models.Content"},
    "head=huber": {"head": "own_models.Huber"},
}


@pytest.fixture(scope="module", params=[*choices("model"), *choices("head")])
def case(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("contract"))
        ratings = planted(users=120, items=60, density=0.4).drop(columns="score")
        (test := ratings[::8]).to_csv("test.csv", index=False)
        words = [request.param, *["solver=sgd"] * request.param.startswith("head")]
        words += ["data.test_path=test.csv", f"trainer.accelerator={DEVICE}", "logger=none"]
        run = train(
            *OWN,
            *FILES,
            *words,
            "solver.batch_size=512" if "=mlp" in words[0] else "seed=0",
            "out=run",
        )
    unknown = pd.DataFrame({"user": ["1", "?", "?"], "item": ["?", "1", "?"]})
    pairs = pd.concat([test[["user", "item"]].astype(str), unknown], ignore_index=True)
    return folder / "run", OWN_CODE.get(request.param, {}), run.metrics, test, pairs


def test_it_learns_and_the_saved_model_gives_the_runs_metrics(case):
    folder, own, metrics, test, _ = case
    assert metrics["test/rmse"] < 0.97 * test.rating.std()
    again = starcast.load(folder, DEVICE, **own).evaluate(test)
    assert again["test/nll"] == pytest.approx(metrics["test/nll"], abs=1e-6)


def test_shapes_unknown_ids_and_the_device(case):
    folder, own, _, _, pairs = case
    model = starcast.load(folder, DEVICE, **own)
    result = model.predict(pairs, probabilities=True)
    assert result.prediction.between(1, 5).all()
    np.testing.assert_allclose(result.filter(like="p_").sum(axis=1), 1, atol=1e-5)
    for size in (0, 1, 2):
        np.testing.assert_allclose(
            model.predict(pairs[:size]).prediction, result.prediction[:size], atol=1e-5
        )
    index = torch.tensor([0, 3], device=CARD)
    score = model.model.scores(Batch(index, index, index, None)).mean
    assert (score.shape, score.device.type) == ((2,), CARD.type)
    assert {tensor.device.type for tensor in model.model.state_dict().values()} == {CARD.type}
    by_rating = model.recommend("?", n=5, by="rating")
    every = model.predict(pd.DataFrame({"user": "?", "item": range(60)})).prediction
    np.testing.assert_allclose(by_rating.prediction, every.nlargest(5), atol=1e-5)
    assert len(model.recommend(1)) == len(model.similar(1)) == 10


def test_saving_and_exporting(case):
    folder, own, _, _, pairs = case
    model = starcast.load(folder, "cpu", **own)
    expected = model.predict(pairs, probabilities=True)
    model.save("saved")
    starcast.export(folder / "checkpoints/best.ckpt", "best", with_history=True, **own)
    for name in (
        ("saved", "best")
        if model.model.scorer.__class__.__name__ != "Factorization"
        else ("saved",)
    ):
        pd.testing.assert_frame_equal(
            starcast.load(name, "cpu", **own).predict(pairs, True), expected, atol=1e-5
        )
    if getattr(model.model.scorer, "holds_ratings", False):
        for form in ("model", "onnx"):
            with pytest.raises(StarcastError, match="consists of its training ratings"):
                starcast.export(folder, form, form)
        return
    starcast.export(folder, "plain", **own)
    pd.testing.assert_frame_equal(
        starcast.load("plain", "cpu", **own).predict(pairs, True), expected, atol=1e-5
    )
    starcast.export(folder, "onnx", "onnx", **own)
    np.testing.assert_allclose(onnx_outputs("onnx", pairs), expected.iloc[:, 2:], atol=1e-5)


@pytest.mark.parametrize("choice", choices("metrics"))
def test_a_metric_is_reported_for_every_set_and_prefers_the_better_model(choice):
    planted(users=120, items=60, density=0.4)
    plain = train(*FILES, "solver=sgd", "solver.epochs=1", "logger=none").metrics
    words = [*OWN, *FILES, choice, "solver=sgd", f"trainer.accelerator={DEVICE}", "logger=none"]
    names = [key for key in train(*words).metrics if key.startswith("val/") and key not in plain]
    assert names
    for name in names:
        run = train(*words, "-m", "solver.lr=0.0001,0.6", f"sweep.objective={name}")
        assert run.metrics["trial"] == 1 and np.isfinite(run.metrics[name.replace("val/", "test/")])
