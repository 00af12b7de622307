"""Files that could be misread without a word. All the data is synthetic."""

import logging
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import dataset, from_text, planted, rows

import starcast
from starcast import StarcastError

QUICK = {"solver": "sgd", "rank": 2, "settings": {"solver.epochs": 3}}
GENRES = ["Action", "Comedy", "Sci-Fi"]


@pytest.fixture
def ratings():
    frame = planted(users=60, items=120, density=0.25)[["user", "item", "rating"]]
    time = np.random.default_rng(0).integers(1.6e9, 1.65e9, len(frame))
    return frame.assign(user=frame.user + 1, item=frame.item + 1, time=time)


@pytest.fixture
def items():
    n = np.arange(1, 121)
    genres = [f"{GENRES[i % 3]}|{GENRES[(i + 1) % 3]}" for i in n]
    titles = ["100", *(f"Story {i}" for i in n[1:])]
    return pd.DataFrame({"item": n, "title": titles, "year": 1980 + n % 30, "genres": genres})


def read(frame, *overrides, **options):
    return from_text(frame.to_csv(**{"index": False} | options), *overrides)


def with_counts(counts):
    values = np.repeat([*counts], [*counts.values()])
    return pd.DataFrame({"user": np.arange(len(values)), "item": 1, "rating": values})


STARS = {1: 30, 2: 60, 3: 200, 4: 300, 5: 200}


@pytest.mark.parametrize(
    ("counts", "code"),
    [
        (STARS | {-1: 100}, -1),
        (STARS | {-1: 1}, -1),
        (STARS | {0: 900}, 0),
        (STARS | {9: 40}, 9),
        (STARS | {99: 300}, 99),
        (STARS | {98: 50, 99: 50}, 99),
        ({0: 50, 1: 80, 99: 30}, 99),
        ({n / 7: 1 for n in range(-70, 70)} | {99: 50}, 99),
    ],
)
def test_a_code_for_not_rated_is_refused_until_it_is_listed(counts, code):
    with pytest.raises(StarcastError, match=rf"data\.missing=\[({code}|\.\.\.)\].*data\.scale"):
        read(with_counts(counts))
    data = read(with_counts(counts), f"data.missing=[{code},98]")
    assert len(data.train) == sum(n for value, n in counts.items() if value not in (code, 98))


@pytest.mark.parametrize(
    "counts",
    [
        {1: 20, 2: 10, 3: 20, 4: 50, 5: 900},
        {1: 300, 2: 30, 3: 50, 4: 120, 5: 500},
        {0: 900, 1: 50, 2: 30, 3: 10, 4: 5, 5: 5},
        {1: 1, 3: 9, 4: 90, 5: 900},
        {0: 950, 1: 50},
        {-1: 100, 0: 10, 1: 300},
        {1: 40, 2: 40, 3: 40, 5: 40, 8: 40, 13: 40},
    ],
)
def test_ordinary_skew_passes(counts):
    scale = read(with_counts(counts)).scale
    assert (scale.low, scale.high) == (min(counts), max(counts))


def test_what_was_seen_but_not_rated_is_never_offered(ratings):
    seen = pd.DataFrame({"user": [1, 1, "shy"], "item": [200, 201, 200], "rating": [-1, None, "?"]})
    others = pd.DataFrame({"user": 2, "item": [200, 201], "rating": 5})
    frame = pd.concat([ratings.drop(columns="time"), seen, others])
    model = starcast.fit(frame, solver="sgd", settings={"data.missing": [-1, "?"]})
    offered = model.recommend([1, "shy", 3], n=200).groupby("user").item.agg(set)
    assert [offered[user] & {"200", "201"} for user in ("1", "shy", "3")] == [
        set(),
        {"201"},
        {"200", "201"},
    ]
    assert model.evaluate(frame)["fitted/count"] == len(ratings) + 2


def test_matrices_and_columns_out_of_order_are_refused(ratings):
    pivot = ratings.pivot(index="user", columns="item", values="rating")
    few = ratings[ratings.item < 15]
    for text, message in (
        (pivot.to_csv(), "looks like a matrix"),
        (pivot.fillna(0).to_csv(), "looks like a matrix"),
        (pivot.fillna(99).to_csv(header=False), "looks like a matrix"),
        (pivot.add_prefix("Story ").to_csv(), "looks like a matrix"),
        (ratings.to_csv(header=False), "column 4 looks more like ratings"),
        (few.to_csv(header=False), "column 4 looks more like ratings"),
        *(
            (own[["user", "rating", "item"]].to_csv(header=False, index=False), "column 2 looks")
            for own in (ratings, few)
        ),
        (ratings[["user", "rating"]].to_csv(), "no item column"),
    ):
        with pytest.raises(StarcastError, match=message):
            from_text(text)
    last = ratings.groupby("user").tail(1)  # each user once and in order, as row numbers would be
    assert len(read(last, header=False).train) == 60


def test_the_model_remembers_its_columns(ratings):
    own = ratings[["item", "user", "rating"]].set_axis(["course", "taker", "grade"], axis=1)
    names = {"data.columns.user": "taker", "data.columns.item": "course"}
    starcast.fit(own, solver="sgd", settings=names).save("model")
    model = starcast.load("model")
    assert model.evaluate(own) == model.evaluate(ratings)
    assert model.predict(own[["taker", "course"]]).prediction.equals(
        model.predict(ratings).prediction
    )
    assert model.fold_in(own[own.taker == 5]).recommend().user.unique().tolist() == ["5"]
    for text, message in (
        (ratings[["item", "user"]].to_csv(header=False, index=False), "seems to hold items"),
        (ratings[["user", "item"]].reset_index(drop=True).to_csv(header=False), "row numbers"),
    ):
        Path("pairs.csv").write_text(text)
        with pytest.raises(StarcastError, match=message):
            model.predict("pairs.csv")


def test_a_side_table_is_joined_on_the_column_that_holds_the_ids(ratings, items):
    items.rename(columns={"item": "bgg"}).to_csv("items.csv")
    for frame, more in (
        (ratings, []),
        (ratings.rename(columns={"item": "bgg"}), ["data.columns.item=bgg"]),
    ):
        data = read(frame, "data.items=items.csv", *more)
        assert data.items.titles[data.item_ids.to_pylist().index("7")] == "Story 7"
        assert "joined on 'bgg', which has 120 of the 120 rated items" in data.summary()
    model = starcast.fit(ratings, items.set_index("item"), **QUICK)
    assert model.similar("Story 7").equals(model.similar(7))
    items.drop(columns="item").to_csv("items.csv")
    with pytest.raises(StarcastError, match="name the right column 'item'"):
        read(ratings, "data.items=items.csv")


def test_a_table_with_another_sites_ids_is_refused(ratings, items):
    items.assign(item=items.item * 4).to_csv("items.csv", index=False)
    with pytest.raises(StarcastError, match=r"30 of the 120 rated.*data\.partial_tables=true"):
        read(ratings, "data.items=items.csv")
    assert len(read(ratings, "data.items=items.csv", "data.partial_tables=true").item_ids) == 210


@pytest.mark.parametrize(
    "form",
    [
        list,
        np.array,
        lambda names: "{" + ",".join(names) + "}",
        lambda names: [{"id": 1, "name": name} for name in names],
        lambda names: str(names).replace("'", '"'),
        "flags",
        "cases",
    ],
)
def test_genres_in_other_forms(ratings, items, form):
    if form == "flags":
        other = items.drop(columns="genres").join(items.genres.str.get_dummies())
    elif form == "cases":
        lower = items.genres.str.lower().str.replace("-", " ")
        other = items.assign(genres=items.genres.mask(items.item % 7 == 0, lower))
    else:
        other = items.assign(genres=items.genres.str.split("|").map(form))
    other.to_csv("items.csv", index=False)
    other.to_parquet("items.parquet")
    expected = [sorted(items.genres[n - 1].split("|")) for n in sorted(items.item, key=str)]
    for source in (other, "items.csv", "items.parquet"):
        catalogue = starcast.fit(ratings, source, **QUICK).trained.catalogue
        assert catalogue.items["genres"].to_pylist() == expected


def test_ids_with_a_point_are_whole_numbers(ratings):
    pointed = ratings.astype({"item": float}).astype({"item": str})
    for own, other in ((ratings, pointed), (pointed, ratings)):
        model = starcast.fit(own, **QUICK)
        assert model.predict(other).prediction.equals(model.predict(own).prediction)
    mixed = pd.concat([ratings[:900].astype(str), pointed[900:]])
    assert rows(read(mixed)) == rows(read(ratings))
    assert len(from_text("a,1.1,1\nb,1.10,2\nc,01,3\nd,1,3\n").item_ids) == 4


def test_ids_and_titles_are_not_taken_for_each_other(ratings, items):
    model = starcast.fit(ratings, items, **QUICK)

    def offered(**options):
        return set(model.recommend("nobody", n=200, **options).item.astype(int))

    titles = items.title[:9]
    assert (
        offered(candidates=titles) == offered(candidates=items[["title"]][:9]) == set(range(1, 10))
    )
    assert offered(candidates=[100, 2]) == {100, 2} and offered(candidates=["Story 5", 2]) == {5, 2}
    with pytest.raises(StarcastError, match="the id of one item and the title of another"):
        offered(candidates=["100", "Story 5", "Story 6", "7"])

    shelf = pd.DataFrame(
        {"Book Id": items.item[:9] + 60, "Title": titles, "My Rating": [0] + [5] * 8}
    )
    me = model.fold_in(shelf)
    assert set(me.recommend(n=200).item.astype(int)) == set(range(10, 121))
    assert me.trained.catalogue.users["ratings"].to_pylist() == [8]
    with pytest.raises(StarcastError, match="ids and titles disagree"):
        model.fold_in(shelf.assign(Title="Other"))


def test_a_letterboxd_export(ratings, items):
    model = starcast.fit(ratings, items, **QUICK)
    films = pd.DataFrame({"Date": "2024-01-15", "Name": items.title, "Year": items.year})
    films["Letterboxd URI"] = "x"
    diary = films[:12].assign(Rating=[4, None] * 6)
    members = {"ratings": diary.dropna(), "watched": films[:12], "watchlist": films[20:40]}
    with zipfile.ZipFile("export.zip", "w") as archive:
        for name, table in members.items():
            archive.writestr(f"{name}.csv", table.to_csv(index=False))
    for lists in (
        model.fold_in(diary).recommend(n=200),
        model.fold_in("export.zip").recommend(n=200),
        model.recommend("nobody", n=200, exclude=films[:12]),
    ):
        assert set(lists.item.astype(int)) == set(range(13, 121))
    for source in (films[20:40], Path("export.zip")):
        lists = model.recommend("nobody", n=200, candidates=source)
        assert set(lists.item.astype(int)) == set(range(21, 41))


def test_fit_says_what_it_read_dropped_and_left_unused(ratings, items, caplog):
    again = ratings[:50].assign(time=1_650_000_000)
    frame = pd.concat([ratings, again, ratings[:7].assign(rating=None)]).assign(device="tv")
    users = pd.DataFrame({"user": range(1, 51), "plan": ["a", "b"] * 25})
    with caplog.at_level(logging.INFO, "starcast"):
        starcast.fit(frame, items.assign(director="x"), users, **QUICK)
    for told in (
        "times from 2020-09-13 to 2022-04-15; skipped 7 rows with no rating",
        "left unused column 'device'",
        "Dropped 50 earlier ratings",
        "left unused column 'director'",
        "joined on 'user', which has 50 of the 60 rated users",
        "Left unused by this model and solver: times",
    ):
        assert told in caplog.text


@pytest.mark.parametrize("unit", [1e3, 1e6, 1e9])
def test_each_epoch_time_shows_its_own_unit(ratings, unit):
    odd = ratings.copy()
    odd.loc[3, "time"] *= int(unit)
    np.testing.assert_allclose(read(odd).train.time, ratings.time, atol=1e-3, rtol=0)


@pytest.mark.parametrize("wrong", [0, -1, 45_306, 162_000_000, 16_200_000_000])
def test_an_implausible_time_is_refused_by_its_line(ratings, wrong):
    ratings.loc[3, "time"] = wrong
    with pytest.raises(StarcastError, match=f"line 5: '{wrong}' is far from the other times"):
        read(ratings)


@pytest.mark.parametrize(("form", "unit"), [("%Y", "Y"), ("%Y%m%d", "D"), ("%Y%m%d%H%M%S", "s")])
def test_dates_written_as_one_number(ratings, form, unit):
    dates = pd.to_datetime(ratings.time, unit="s")
    expected = dates.to_numpy().astype(f"datetime64[{unit}]").astype("datetime64[s]").astype(int)
    assert (
        read(ratings.assign(time=dates.dt.strftime(form))).train.time.tolist() == expected.tolist()
    )


def test_one_cell_does_not_decide_how_a_column_is_read(ratings):
    firsts = [f"01/{month:02d}/{year}" for year in range(2015, 2020) for month in range(1, 13)]
    with pytest.raises(StarcastError, match="day first or month first"):
        read(ratings[:61].assign(time=[*firsts, "01/13/2019"]))
    ratings.to_csv("ratings.csv", index=False)
    blocks = []
    for cell in ("", "unknown"):
        pd.DataFrame({"user": range(1, 61), "age": [cell, *range(20, 79)]}).to_csv("users.csv")
        blocks += dataset("data=file", "data.path=ratings.csv", "data.users=users.csv").users.blocks
    np.testing.assert_array_equal(*blocks)
