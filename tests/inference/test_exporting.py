import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_identical, onnx_outputs

import starcast
from starcast import StarcastError
from starcast.cli.main import main

STORED = Path(__file__).parent / "format1"


def pairs(study):
    unknown = pd.DataFrame({"user": ["1", "?"], "item": ["?", "1"]})
    return pd.concat([pd.read_csv(study / "test.csv", dtype=str)[["user", "item"]], unknown])


def test_an_export_has_no_history_unless_asked(study):
    run, last = starcast.load(study / "run"), str(study / "run/checkpoints/last.ckpt")
    main(["export", last, "-o", "plain"])
    main(["export", last, "-o", "whole", "--with-history"])
    assert_identical("whole", study / "run")
    assert set(os.listdir("whole")) - set(os.listdir("plain")) == {"history.safetensors"}
    pd.testing.assert_frame_equal(starcast.load("whole").recommend(), run.recommend())

    plain = starcast.load("plain")
    pd.testing.assert_frame_equal(*(m.predict(pairs(study), True) for m in (plain, run)))
    test = study / "test.csv"
    assert "test/ndcg@10" not in plain.evaluate(test)
    assert plain.evaluate(test, study / "ratings.csv")["test/ndcg@10"] > 0
    assert len(plain.recommend(1, n=400)) == 400
    with pytest.raises(StarcastError, match="plain has no history"):
        starcast.export("plain", "again", with_history=True)


def test_a_checkpoint_away_from_its_run_still_exports(study):
    shutil.copy(study / "run/checkpoints/best.ckpt", ".")
    starcast.export("best.ckpt", "model")
    lists = starcast.load("model").recommend(1, genres="Drama")
    assert len(lists) == 10 and set(lists.title) == {""}


@pytest.mark.parametrize("kind", ["gibbs", "cloglog", "continuous"])
def test_onnx_equals_our_predictions(study, kind):
    source = study / "run"
    if kind != "gibbs":
        options = {"head.link": "cloglog"} if kind == "cloglog" else {"data.scale": [1, 5]}
        model = starcast.fit(
            study / "ratings.csv", study / "items.csv", solver="sgd", settings=options
        )
        model.save(source := Path("model"))
    main(["export", str(source), "-o", "out", "--format", "onnx"])
    ours = starcast.load(source).predict(pairs(study), kind != "continuous").iloc[:, 2:]
    np.testing.assert_allclose(onnx_outputs("out", pairs(study)), ours, atol=1e-5, rtol=0)
    assert b"starcast/" not in Path("out/model.onnx").read_bytes()


def test_the_parquet_tables_reproduce_predictions_by_the_documented_formula(study):
    starcast.export(study / "run", "out", "parquet", with_history=True)
    asked = pairs(study).query("user not in ('?', 'stranger') and item != '?'")
    user, item = (
        pd.read_parquet(f"out/{side}s.parquet").set_index("id").loc[asked[side]].reset_index()
        for side in ("user", "item")
    )
    score = (
        user.bias
        + item.bias
        + (user.filter(like="factor") * item.filter(like="factor")).sum(axis=1)
    )
    deviation = np.sqrt(user.noise * item.noise + user.doubt + item.doubt)
    edges = user.filter(like="cutpoint").rsub(score, axis=0).div(deviation, axis=0)
    expected = 1 + torch.special.ndtr(torch.tensor(edges.to_numpy())).sum(1)
    np.testing.assert_allclose(
        starcast.load(study / "run").predict(asked).prediction, expected, atol=1e-5
    )
    rated = pd.concat(pd.read_csv(study / n, dtype=str) for n in ("ratings.csv", "test.csv"))
    history = pd.read_parquet("out/history.parquet")
    assert sorted(history.user + " " + history.item) == sorted(rated.user + " " + rated.item)


def test_nothing_of_the_users_is_overwritten(study):
    model = starcast.load(study / "run")
    model.save("model")
    model.save("model")
    with pytest.raises(SystemExit, match="would overwrite"):
        main(["similar", "model", "--item", "1", "-o", "model/items.parquet"])
    Path("model/notes.txt").write_text("mine")
    for write in (model.save, lambda folder: starcast.export(study / "run", folder)):
        with pytest.raises(StarcastError, match="model is not empty"):
            write("model")
    assert Path("model/notes.txt").read_text() == "mine"


def test_format_1_opens_whole():
    """The files are a rank-2 Gibbs run on synthetic ratings. Never regenerate them."""
    expected = pd.read_csv(STORED / "expected.csv", dtype={"user": str, "item": str})
    starcast.export(STORED / "checkpoints/last.ckpt", "exported", with_history=True)
    for folder in (STORED / "model", "exported"):
        model = starcast.load(folder)
        lists = model.recommend(n=2)
        lists["timed"] = model.predict(lists.assign(time=1_500_000_100)).prediction
        pd.testing.assert_frame_equal(lists, expected, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize("name", sorted(os.listdir(STORED / "model")))
def test_a_damaged_model_is_refused_by_name(name):
    file = shutil.copytree(STORED / "model", Path("copy")) / name
    content = bytearray(file.read_bytes())
    content[-1] ^= 1
    file.write_bytes(content)
    with pytest.raises(StarcastError, match=f"{name} is damaged"):
        starcast.load("copy")


@pytest.mark.parametrize(
    ("version", "message"), [(99, "upgrade Starcast"), (None, "not written by")]
)
def test_newer_and_foreign_files_are_refused(version, message):
    file = shutil.copytree(STORED / "model", Path("copy")) / "model.json"
    description = json.loads(file.read_text()) | {"starcast_format": version}
    file.write_text(json.dumps(description))
    torch.save({"description": description}, "other.ckpt")
    for source in ("copy", "other.ckpt"):
        with pytest.raises(StarcastError, match=f"{source}.*{message}"):
            starcast.export(source, "out")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_a_checkpoint_that_is_damaged_or_holds_code_is_refused():
    torch.save({"description": MakesAFolder()}, "code.ckpt")
    content = bytearray((STORED / "checkpoints/last.ckpt").read_bytes())
    Path("cut.ckpt").write_bytes(content[:-99])
    content[content.index(b"starcast_format") + 200] ^= 1
    Path("flipped.ckpt").write_bytes(content)
    for name in ("code.ckpt", "cut.ckpt", "flipped.ckpt"):
        with pytest.raises(StarcastError, match=f"{name} is damaged"):
            starcast.export(name, "out")
    assert not Path("made").exists() and not Path("out").exists()
