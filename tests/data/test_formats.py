"""The same ratings in every form that is read."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
from helpers import FILES, dataset, planted, rows, train

import starcast
from starcast import StarcastError
from starcast.cli.main import main

WHOLE = ["data=file", "data.test_fraction=0", "data.val_fraction=0"]
WORDS = ["Awful", "Poor, really", "None", "Good", "=Great"]
QUICK = {"experiment": "fast"}


@pytest.fixture(autouse=True)
def ratings(scratch_folder):
    frame = planted(users=30, items=20, density=0.5, timed=True)
    return frame[["user", "item", "rating", "time"]].assign(
        user=frame.user + 1, item=frame.item + 1
    )


def triples(frame):
    return sorted(zip(frame.user.astype(str), frame.item.astype(str), frame.rating, strict=True))


def sparse(frame):
    return scipy.sparse.coo_array((frame.rating, (frame.user - 1, frame.item - 1)))


def workbook(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["A survey"]}).to_excel(book, sheet_name="Notes", index=False)
        dated = frame.assign(time=pd.to_datetime(frame.time, unit="s"))
        dated.to_excel(book, sheet_name="2024", index=False, startrow=2, startcol=1)
        book.sheets["2024"]["B1"] = "All ratings"
        pd.read_csv("items.csv").to_excel(book, sheet_name="Films", index=False)


def blocks(frame, path):
    dated = frame.assign(time=pd.to_datetime(frame.time, unit="s").dt.date)
    groups = dated.set_index("item").groupby("item")
    text = "".join(f"{item}:\n{own.to_csv(header=False, index=False)}" for item, own in groups)
    Path(path).write_text(text, newline="\r\n")


def wide(frame):
    return frame.pivot(index="user", columns="item", values="rating")


TYPED = ["user_id:token", "item_id:token", "rating:float", "timestamp:float"]
FORMS = {
    "r.jsonl": lambda f, p: f.rename(columns={"item": "parent_asin"}).to_json(
        p, orient="records", lines=True
    ),
    "r.json.gz": lambda f, p: Path(p).write_bytes(
        gzip.compress(f.to_json(orient="records", lines=True).encode())
    ),
    "r.json": lambda f, p: f.to_json(p, orient="records", indent=1),
    "r.inter": lambda f, p: f.to_csv(p, sep="\t", index=False, header=TYPED),
    "r.txt": blocks,
    "r.xlsx data.sheet=2024": workbook,
    "r.npy": lambda f, p: np.save(p, f.to_numpy()),
    "r.mtx": lambda f, p: scipy.io.mmwrite(p, sparse(f)),
    "r.csv data.layout=wide": lambda f, p: wide(f).assign(**{"": None}).to_csv(p),
    "r.tsv data.layout=wide data.missing=[99]": lambda f, p: wide(f).fillna(99).to_csv(p, sep="\t"),
    "r.parquet data.layout=wide": lambda f, p: (
        wide(f).rename(columns=str).reset_index().to_parquet(p)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_files(ratings, form):
    path, *more = form.split()
    FORMS[form](ratings, path)
    data = dataset(*WHOLE, f"data.path={path}", *more)
    assert sorted(rows(data)) == triples(ratings) and not len(data.seen)
    if "wide" not in form and path != "r.mtx":
        np.testing.assert_allclose(np.sort(data.train.time), np.sort(ratings.time), atol=86_400)


def test_objects(ratings):
    def read(source, **settings):
        module = starcast.RatingDataModule(source, test_fraction=0, val_fraction=0, **settings)
        return sorted(rows(module.dataset))

    named = ratings.astype({"user": str})
    for source in (ratings.to_numpy(), ratings.to_records(index=False), pa.table(named)):
        assert read(source) == triples(ratings)
    assert read(polars.from_pandas(named).cast({"user": polars.Categorical})) == triples(ratings)
    assert (
        read(wide(ratings), layout="wide")
        == read(wide(ratings).reset_index(), layout="wide")
        == triples(ratings)
    )
    from_zero = triples(ratings.assign(user=ratings.user - 1, item=ratings.item - 1))
    assert (
        read(sparse(ratings).tocsr()) == read(wide(ratings).to_numpy(), layout="wide") == from_zero
    )
    model = starcast.fit(frame := polars.from_pandas(named), settings=QUICK)
    assert model.predict(frame).prediction.tolist() == model.predict(ratings).prediction.tolist()
    assert set(model.recommend(frame.select("user")[:1]).user) == {"1"}


def test_item_tables(ratings):
    expected = dataset(*FILES).catalogue.items.drop_columns("ratings")
    items = pd.read_csv("items.csv").fillna("")
    header = ["item_id:token", "movie_title:token_seq", "class:token_seq"]
    items.assign(genres=items.genres.str.replace("|", " ")).to_csv(
        "a.item", sep="\t", index=False, header=header
    )
    items.assign(genres=items.genres.str.split("|")).to_json(
        "a.jsonl", orient="records", lines=True
    )
    workbook(ratings, "a.xlsx")
    for words in (
        ["data.items=a.item"],
        ["data.items=a.jsonl"],
        ["data.items=a.xlsx", "data.sheet={items:Films}"],
    ):
        assert dataset(*FILES, *words).catalogue.items.drop_columns("ratings") == expected


@pytest.mark.parametrize(
    ("cell", "title"),
    [
        (r'"The \"Blue\" House; a Memoir"', 'The "Blue" House; a Memoir'),
        (r'"Say \"Yes\""', 'Say "Yes"'),
        (r'"C:\dir\"', "C:\\dir\\"),
        (r'"{""a"": ""\""b\""""}"', r'{"a": "\"b\""}'),
    ],
)
def test_quotes_escaped_by_a_backslash(cell, title):
    lines = [f'"{n}";{cell if n == 0 else "Plain"};"1999"' for n in range(20)]
    Path("books.csv").write_text("\n".join(['"ISBN";"Book-Title";"Year"', *lines]))
    assert dataset(*FILES, "data.items=books.csv").items.titles[0] == title


def test_levels_in_words_come_back_in_words(ratings, capsys):
    words = pd.Categorical.from_codes(ratings.rating - 1, WORDS, ordered=True)
    worded, numbered = ratings.assign(rating=words), starcast.fit(ratings, settings=QUICK)
    result = starcast.fit(worded, settings=QUICK).predict(ratings, probabilities=True)
    assert result.prediction.tolist() == numbered.predict(ratings).prediction.tolist()
    assert result.level.tolist() == [WORDS[round(value) - 1] for value in result.prediction]

    worded.assign(rating=worded.rating.str.upper()).to_csv("survey.csv", index=False)
    train("data=file", "data.path=survey.csv", f"data.levels={WORDS}", "experiment=fast", "out=run")
    main(["predict", "run", "survey.csv", "-p", "-o", "out.csv"])
    assert list(pd.read_csv("out.csv"))[3:] == ["level", *(f"p_{word}" for word in WORDS)]
    main(["explain", "run", "--user", "1", "--item", "1"])
    assert "Poor, really" in capsys.readouterr().out
    model = starcast.load("run")
    assert model.evaluate("survey.csv")["test/rmse"] < 1.5
    fan, foe = (
        model.fold_in(pd.DataFrame({"item": [1, 2], "rating": w})) for w in ("=Great", "awful")
    )
    assert fan.recommend().prediction.mean() > foe.recommend().prediction.mean()


def test_booleans(ratings):
    ratings.assign(rating=ratings.rating > 3).to_csv("thumbs.csv", index=False)
    for source in ("thumbs.csv", pd.read_csv("thumbs.csv")):
        result = starcast.fit(source, solver="sgd").predict(ratings, probabilities=True)
        np.testing.assert_allclose(result.prediction, result.p_True, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "text", "words", "message"),
    [
        ("r.jsonl", '{"user": 1}\nnot json', "", "cannot read r.jsonl"),
        ("r.xlsx", "user,item,rating\n1,2,3", "", "cannot read r.xlsx"),
        ("r.mtx", "1 2 3", "", "cannot read r.mtx"),
        ("r.csv", "1,2,3\n2,2,4", "data.sheet=A", "not a workbook"),
        (
            "r.csv",
            "user,item,rating\n1,2,good\n1,3,so-so",
            "data.levels=[bad,good]",
            "line 3: 'so-so' is none",
        ),
        ("r.csv", "1,2,3\n2,2,4", "data.levels=[a,A]", "different words"),
        ("r.csv", "1,3,3\n2,4,5", "data.layout=wide", "must name each item once"),
        ("r.csv", "user,a,b\n1,4,5\n2,3,x", "data.layout=wide", "line 3: 'x' is not a rating"),
        ("r.txt", "1:\n7,3,2005-01-01\n2:\n7,x,2005-01-01", "", "line 4: 'x' is not a rating"),
        pytest.param("r.csv", "1," * 60_000, "", "over the limit of 50,000", id="columns"),
    ],
)
def test_mistakes(name, text, words, message):
    Path(name).write_text(text)
    with pytest.raises(StarcastError, match=message):
        dataset(*WHOLE, f"data.path={name}", *words.split())
