import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHORT, train

import starcast
from starcast.cli.main import main


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(*SHORT["gibbs"], f"out={tmp_path_factory.mktemp('run')}").folder / "model"


def test_the_command_keeps_order_and_ids_and_equals_python(model, capsys):
    Path("pairs.txt").write_text("7 3\n007 3\nNA 3\n\n2 nothing\n7 3\n")
    main(["predict", str(model), "pairs.txt", "-o", "out.csv", "--probabilities"])
    assert "2 had an unknown user and 1 an unknown item" in capsys.readouterr().err
    result = pd.read_csv("out.csv", dtype={"user": str, "item": str}, keep_default_na=False)
    assert list(result) == ["user", "item", "prediction", "p_1", "p_2", "p_3", "p_4", "p_5"]
    assert result.user.tolist() == ["7", "007", "NA", "2", "7"]
    assert (
        result.prediction[0] == result.prediction[4] != result.prediction[1] == result.prediction[2]
    )
    np.testing.assert_allclose(result.iloc[:, 3:] @ np.arange(1, 6), result.prediction, atol=1e-5)
    direct = starcast.load(model).predict(result[["item", "user"]], probabilities=True)
    np.testing.assert_allclose(direct.iloc[:, 2:], result.iloc[:, 2:], atol=1e-6)


@pytest.mark.parametrize("users", [[7, 2], [7.0, 2.0], [7, "2"], pd.Categorical(["7", "2"])])
def test_an_id_is_the_same_as_a_number_or_as_text(model, users):
    loaded = starcast.load(model)
    result = loaded.predict(pd.DataFrame({"user": users, "item": 3}, index=[10, 5]))
    expected = loaded.predict(pd.DataFrame({"user": ["7", "2"], "item": "3"}))
    assert result.prediction.tolist() == expected.prediction.tolist()
    assert (result.user.tolist(), result.index.tolist()) == (list(users), [10, 5])


def test_no_pairs_give_no_predictions(model):
    assert starcast.load(model).predict(pd.DataFrame({"user": [], "item": []})).shape == (0, 3)


def test_ids_stay_text_in_a_spreadsheet(model):
    users = ["1", "=1+1", "@SUM(A1)", "-7", "-3aX_b", 'a,"b"']
    pd.DataFrame({"user": users, "item": 3}).to_csv("pairs.csv", index=False)
    for name in ("out.csv", "out.parquet"):
        main(["predict", str(model), "pairs.csv", "-o", name])
    assert pd.read_csv("out.csv").user.tolist() == ["1", "'=1+1", "'@SUM(A1)", *users[3:]]
    assert pd.read_parquet("out.parquet").user.tolist() == users


@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        ("u1,i1\n", "out.csv", "knows no id in pairs.csv, such as user 'u1'.*look like '1'"),
        ("1,1\n2\n", "out.csv", "pairs.csv, line 2"),
        ("1,1\n", "pairs.csv", "would overwrite"),
    ],
)
def test_bad_input_loses_nothing(model, text, output, message):
    Path("pairs.csv").write_text(text)
    Path("out.csv").write_text("earlier")
    with pytest.raises(SystemExit, match=message):
        main(["predict", str(model), "pairs.csv", "-o", output])
    assert (Path("pairs.csv").read_text(), Path("out.csv").read_text()) == (text, "earlier")


def test_predicting_imports_no_training_library(model):
    use = f"starcast.load({str(model)!r}).recommend(1)"
    code = f"import sys, starcast.cli.using; {use}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"lightning", "hydra", "numba", "torchmetrics"} & set(modules)
