from pathlib import Path

import numpy as np
import pytest
from helpers import FILES, dataset, from_text, planted, rows
from hypothesis import given, reject
from hypothesis import strategies as st

from starcast import StarcastError
from starcast.data import splits
from starcast.data.ratings import Ratings

PARTS = ("train", "val", "test")
triples = st.lists(st.tuples(*[st.integers(0, 6)] * 3), min_size=2, max_size=60).map(np.array)
tables = triples.map(lambda t: Ratings(t[:, 0], t[:, 1], t[:, 2].astype(np.float32), t[:, 2] % 3.0))


def test_the_default_split_is_seeded_stratified_and_complete():
    frame = planted()
    data = dataset(*FILES)
    assert sorted(row for part in PARTS for row in rows(data, part)) == sorted(
        (str(u), str(i), r) for u, i, r in frame[["user", "item", "rating"]].to_numpy()
    )
    counts = np.bincount(frame.rating)
    for part, share in ((data.test, 0.1), (data.val, 0.09)):
        assert np.abs(np.bincount(part.rating.astype(int)) - share * counts).max() <= 1.5
    assert rows(dataset(*FILES, "seed=5"), "test") == rows(data, "test")
    assert rows(dataset(*FILES, "data.seed=5"), "test") != rows(data, "test")


@given(triples, st.floats(0, 0.95))
def test_a_random_split_leaves_no_id_unseen(table, fraction):
    ratings = Ratings(*table.T[:2], table[:, 2].astype(np.float32))
    held = splits.at_random(ratings, fraction, np.random.default_rng(0))
    for index in (ratings.user, ratings.item):
        assert set(index[held]) <= set(index[~held])


@given(triples, st.integers(1, 4))
def test_last_n_takes_the_latest_and_leaves_one(table, n):
    user, time = table[:, 0], np.append(table[1:, 2], 9.0)
    held = splits.last_per_user(Ratings(user, user, user, time), n, np.random.default_rng(0))
    for own in (user == u for u in set(user)):
        assert (held & own).sum() == min(n, own.sum() - 1)
        assert time[held & own].min(initial=99) >= time[~held & own].max()


def test_a_time_split_holds_out_the_future_with_its_unseen_ids():
    text = "".join(f"u{t // 10},i{t % 10},{t % 3},{t}\n" for t in range(100))
    data = from_text(text, "data.split=time", whole=False)
    assert [getattr(data, part).time.min() for part in PARTS] == [0, 81, 90]
    assert {user for user, _, _ in rows(data, "test")} == {"u9"}


@pytest.mark.parametrize("split", ["time", "last"])
def test_equal_times_cannot_be_split_by_time(split):
    with pytest.raises(StarcastError, match="missing or all equal"):
        from_text("a,x,1,0\na,y,2,0\n", f"data.split={split}", whole=False)


def test_a_pair_rated_twice_keeps_the_latest():
    assert rows(from_text("a,x,1,200\na,x,2,100\nb,x,3,100\n")) == [("a", "x", 1), ("b", "x", 3)]
    data = from_text("a,x,1\nb,x,3\na,x,2\n")
    assert rows(data) == [("b", "x", 3), ("a", "x", 2)]
    assert "Dropped 1 earlier" in data.summary()


def test_a_test_file_is_kept_whole_and_apart():
    Path("test.csv").write_text("a,x,2\nnew,x,1\na,odd,3\n")
    data = from_text("a,x,1\na,y,2\nb,x,3\n", "data.test_path=test.csv")
    assert rows(data, "test") == [("a", "x", 2), (None, "x", 1), ("a", None, 3)]
    assert rows(data) == [("a", "y", 2), ("b", "x", 3)]
    assert "Left out of training 1 pairs" in data.summary()


@given(tables, st.integers(2, 4))
def test_folds_are_disjoint_and_leave_no_id_unseen(table, count):
    try:
        masks = splits.folds(table, count, 0)
    except StarcastError:
        reject()
    assert np.sum(masks, 0).max() == 1
    for held in masks:
        assert set(table.user[~held]) == set(table.user) and set(table.item[~held]) == set(
            table.item
        )


@given(tables)
def test_the_latest_rating_of_each_pair_is_kept(table):
    order = np.argsort(table.time, kind="stable")
    expected = sorted(
        {pair: row for row, pair in zip(order, table.pairs()[order], strict=True)}.values()
    )
    for found, wanted in zip(
        vars(table.latest()).values(), vars(table[expected]).values(), strict=True
    ):
        np.testing.assert_array_equal(found, wanted)
