"""The piecewise operations against plain ones, with pieces small enough to have several."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from starcast.data import arrays, dealing, splits
from starcast.data.history import Csr
from starcast.data.ratings import Ratings
from starcast.threads import pooled


def random_ratings(size, users, items, seed=0):
    rng = np.random.default_rng(seed)
    user, item = (rng.integers(most, size=size, dtype=np.int32) for most in (users, items))
    return Ratings(user, item, rng.integers(1, 6, size).astype(np.float32))


@pytest.mark.parametrize(("users", "items"), [(1, 1), (40, 30), (3000, 1 << 24), (9, 2**31 - 1)])
def test_lists_are_sorted_whatever_bits_their_pairs_need(users, items, monkeypatch):
    monkeypatch.setattr(arrays, "PIECE", 64)
    rows, others = (random_ratings(30_000, users, items, seed) for seed in (0, 1))
    with pooled(2):
        lists = Csr.of(rows.user, rows.item, users + 1)
        asked = others + rows[:99]
        held = lists.hold(asked.user, asked.item)
    np.testing.assert_array_equal(
        arrays.packed(lists.owners(), lists.members), np.sort(rows.pairs())
    )
    np.testing.assert_array_equal(held, np.isin(asked.pairs(), rows.pairs()))
    assert not lists.hold(np.array([users]), rows.item[:1])


def test_pairs_that_agree_in_32_bits_are_still_told_apart():
    user, item = np.array([[0, 1 << 16, 0, 5], [7, 7, (1 << 16) - 1, 7]], np.int32)
    rows = Ratings(user, item, np.arange(4, dtype=np.float32))
    assert rows.suspects(rows[:0]).tolist() == [0, 1]
    assert len(rows.latest()) == 4 and rows[1:].among(rows[[0, 3]]).tolist() == [False, False, True]


def test_rows_move_up_in_place(monkeypatch):
    monkeypatch.setattr(arrays, "PIECE", 7)
    rows = random_ratings(100, 50, 50)
    expected, keep = rows.pairs(), rows.rating > 2
    kept = rows.where(keep, in_place=True)
    assert np.array_equal(kept.pairs(), expected[keep]) and np.shares_memory(kept.user, rows.user)


@given(st.sampled_from([1, 2, 3, 64, 65, 1000, 40_000]), st.integers(0, 99))
def test_the_fast_shuffle_is_numpys_draw_for_draw(size, seed):
    ours, theirs = (np.random.default_rng(seed) for _ in range(2))
    order = np.arange(size, dtype=np.int32)
    dealing.shuffle(order, ours)
    np.testing.assert_array_equal(order, theirs.permutation(size))
    np.testing.assert_array_equal(ours.permutation(9), theirs.permutation(9))


def test_many_ratings_are_split_as_few_would_be(monkeypatch):
    rows = random_ratings(50_000, 300, 200)

    def masks():
        return [splits.at_random(rows, 0.1, np.random.default_rng(3)), *splits.folds(rows, 3, 3)]

    expected = masks()
    monkeypatch.setattr(splits, "MANY", 0)
    np.testing.assert_array_equal(masks(), expected)
