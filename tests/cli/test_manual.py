"""Every example in the manual, each program and each command in a process of its own.

Synthetic files stand in for the user's own and for MovieLens.
"""

import ast
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pandas as pd
import pytest
from helpers import FILES, ended, forked, planted, train

import starcast
from starcast.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SERVING = ROOT / "docs/serving.md"
TUTORIAL = ROOT / "docs/tutorial.md"
OTHER_SOLVER = re.compile(r"solver=|model=|sweep=|experiment=|from=|rating=false")
NEEDS_HARDWARE = re.compile(r"devices=4|slurm|gpu|torchrun")


def examples(pattern):
    found = {page: re.findall(pattern, page.read_text()) for page in PAGES if page != SERVING}
    found[TUTORIAL] = ["".join(found[TUTORIAL])][: len(found[TUTORIAL])]  # each step needs the last
    return [
        pytest.param(page, textwrap.dedent(text), id=f"{page.stem}-{n}")
        for page, texts in found.items()
        for n, text in enumerate(texts)
    ]


@pytest.fixture(scope="session")
def workplace(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("manual"))
        ratings = planted(users=200, items=40, timed=True)[["user", "item", "rating", "time"]]
        items = pd.read_csv("items.csv")
        items.loc[:1, "title"] = ["Godfather, The (1972)", "Hamlet (1996)"]
        test = ratings[::10]
        tables = {"ratings": ratings, "items": items, "test": test, "pairs": test[["user", "item"]]}
        tables["my_ratings"] = pd.DataFrame({"item": [1, 2, 3], "rating": [5, 1, 4]})
        tables["new_items"] = items[:2].assign(item=["new", "newer"])
        tables["visits"] = ratings.assign(
            device=["tv", "phone"] * (len(ratings) // 2) + ["tv"] * (len(ratings) % 2),
            companion=ratings.item % 3,
        )
        tables["new_ratings"] = ratings[:9].assign(user="new", item=range(9))
        tables["clicks"] = ratings[["user", "item"]]
        films = {"Name": items.title[:3], "Letterboxd URI": "", "Rating": 4.5}
        for name, table in (tables | {"letterboxd_ratings": pd.DataFrame(films)}).items():
            table.to_csv(f"{name}.csv", index=False)
        for name in ("users.txt", "in_stock.txt"):
            Path(name).write_text("3\n5\n")
        Path("movielens").mkdir()
        parts = {"u.data": ratings, "u1.base": ratings.drop(test.index), "u1.test": test}
        for name, table in parts.items():
            table.to_csv(f"movielens/{name}", sep="\t", header=False, index=False)
        for name, table in {
            "train.txt": parts["u1.base"],
            "test.txt": test,
            "movies.dat": items,
        }.items():
            table.to_csv(name, sep="\t", header=False, index=False)
        items.assign(a=0, b=0, c=0, genre=1).to_csv(
            "movielens/u.item", sep="|", header=False, index=False
        )
        Path("movielens/u.genre").write_text("Drama|0\nComedy|1\n")
        shutil.make_archive("ml-10m", "zip", base_dir="movielens")
        train(*FILES, "solver.sweeps=30", "model.rank=4", "out=RUN")
        for name in ("MODEL", "RUN1", "RUN2"):
            shutil.copytree("RUN", name)
    return folder


@pytest.fixture
def prepared(workplace, page):
    """A file that the page tells its reader to write has a first line that names it."""
    shutil.copytree(workplace, ".", dirs_exist_ok=True)
    for name, text in re.findall(r"(?s)```\w+\n# file: (\S+)\n(.*?)```", page.read_text()):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(("page", "code"), examples(r"(?s)```python\n(?!# file)(.*?)```"))
def test_python(prepared, page, code):
    Path("example.py").write_text(code)
    done = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("page", "lines"), examples(r"(?m)(?:^    (?:starcast|tensorboard) .*\n\n?)+")
)
def test_shell(prepared, page, lines):
    for line in lines.splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] != ["starcast"] or NEEDS_HARDWARE.search(line):
            continue
        if "data=ml-" in line and "data.path" not in line:
            words.append("data.path=movielens")
        words += ["sweep.trials=2"] * ("sweep=tpe" in words)
        words += ["model.rank=10", "solver.lr=0.6"] * ("sweep=classic" in words)
        words += ["hydra.launcher.n_jobs=1"] * ("hydra/launcher=joblib" in words)
        words += ["solver.sweeps=30"] * (words[1] == "train" and not OTHER_SOLVER.search(line))
        words += ["solver.epochs=1", "solver.sweeps=4"] * ("model=sequence" in words)
        words += ["k=[2,4]", "folds=2"] * ("study" in words)
        for word in words if words[1] == "train" and "resume=true" not in words else ():
            if word.startswith("out=") and Path(word[4:], "config.yaml").exists():
                shutil.rmtree(word[4:])  # the lines of a block are alternatives
        code, output = ended(forked(words[1:]))
        assert code == 0, f"{line}\n{output}"


@pytest.mark.parametrize("page", [SERVING])
def test_serving_needs_no_torch_and_gives_the_lists_of_recommend(prepared, page):
    for line in re.findall(r"(?m)^    starcast (.*)", text := page.read_text()):
        main(line.split())
    barred = "import sys; sys.modules |= dict.fromkeys(['torch', 'starcast', 'onnx'])\n"
    Path("example.py").write_text(barred + re.findall(r"(?s)```python\n(.*?)```", text)[0])
    done = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    known, new = (dict(ast.literal_eval(line)) for line in done.stdout.splitlines())
    model, held = starcast.load("RUN"), pd.concat([*starcast.split("RUN").values()][1:])
    listed = [item for item in known if item not in held[held.user == "7"].item.tolist()]
    assert listed == model.recommend(7, len(listed)).item.tolist()
    expected = model.fold_in("my_ratings.csv").recommend(n=3).set_index("item").prediction
    assert list(new) == list(expected.index) and new == pytest.approx(expected.to_dict(), abs=1e-4)
