import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FILES, dataset, from_text, planted, rows
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from starcast import StarcastError
from starcast.data import delimited
from starcast.data.scale import Scale
from starcast.inference.sources import read_users

CLEAN = "user,item,rating\nZoë,0132793040,4.5\nNA,7,1\nnull,7,3\n"
EXPECTED = [("Zoë", "0132793040", 4.5), ("NA", "7", 1), ("null", "7", 3)]
BODY = CLEAN.partition("\n")[2]


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("ratings.csv", text)
    return buffer.getvalue()


FORMS = {
    **{f"delimiter {d!r}": CLEAN.replace(",", d) for d in (",", ";", "\t", " ", "|", "::", ", ")},
    **{f"no header {d!r}": BODY.replace(",", d) for d in (",", " ", "::", "   ")},
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "My ratings, as of today\n\n" + CLEAN,
    "padded title": "My ratings,,\n" + CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted": '"user","item","rating"\n"Zoë","0132793040","4.5"\n"NA","7","1"\n"null","7","3"\n',
    "other names": 'Stars,Note,Movie ID,userId\n4.5,"a,\nb",0132793040,Zoë\n1,,7,NA\n3,,7,null\n',
    "a review": 'user,item,rating,text\nZoë,0132793040,4.5,"So\na, b, c, 2 h\nd, e, f, g\n"\n'
    "NA,7,1,\nnull,7,3,\n",
    "unknown names": "wer,was,note\n" + BODY,
    "unrated row": CLEAN + "Zoë,8,\n",
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "parquet": pd.DataFrame(EXPECTED, columns=["user", "item", "rating"]).to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_equals_the_clean_one(form):
    data = from_text(FORMS[form])
    assert (rows(data), data.scale) == (EXPECTED, Scale(1, 4.5, 8))
    assert len(data.item_ids) == 2


ids = st.text("abNA019_-é中 ,;\"'", min_size=1, max_size=22).map(str.strip).filter(bool)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(st.lists(st.tuples(ids, ids), min_size=2, max_size=8, unique=True), st.sampled_from(",;\t"))
def test_ids_survive_exactly(pairs, delimiter):
    expected = [(user, item, n % 2 + 1) for n, (user, item) in enumerate(pairs)]
    frame = pd.DataFrame(expected, columns=["user", "item", "rating"])
    assert rows(from_text(frame.to_csv(index=False, sep=delimiter))) == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1705312800", "1706745600"),
        ("1705312800000", "1706745600000"),
        ("2024-01-15T10:00:00Z", "2024-02-01"),
        ("2024-01-15 11:00+01:00", "2024-02-01 00:00+00:00"),
        ("15/01/2024 10:00", "01/02/2024 00:00"),
        ("01/15/2024 10:00", "02/01/2024 00:00"),
    ],
)
def test_times(first, second):
    data = from_text(f"user,item,rating,time\na,x,1,{first}\nb,x,2,{second}\n")
    assert data.train.time.tolist() == [1705312800, 1706745600]


@pytest.mark.parametrize(
    "days", [(45306, 45323), (20240115, 20240201), ("15 Jan 2024", "1 Feb 2024")]
)
def test_days_in_a_date_column(days):
    data = from_text("user,item,rating,Date\na,x,1,{}\nb,x,2,{}\n".format(*days))
    assert data.train.time.tolist() == [1705276800, 1706745600]


MANY = "".join(f"{n},{n % 7},{n % 5 + 1}\n" for n in range(50))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ratings.csv is empty"),
        ("user,item,rating\n", "holds no ratings"),
        ("1,2\n3,4\n", "line 1: expected 3 or more columns"),
        (MANY + "\n9,9\n", "line 52: expected 3 columns, found 2"),
        ("9,9\n" + MANY, "line 1: expected 3 columns, found 2"),
        ("9,9,good\n" + MANY, "line 1: 'good' is not a rating"),
        ("user,item,rating\n" + MANY + "9,9,inf\n", "line 52: 'inf' is not a rating"),
        (MANY + "9,9,55\n", "line 51: '55' is off the rating scale, 1 to 5"),
        (MANY + "9,9,3.7\n", "line 51: '3.7' is off the rating scale"),
        (MANY + ",9,3\n", "line 51: '' is not a user id"),
        ('user,item,rating,note\n1,1,1,"a\nb"\n1,2,x,\n', "line 4: 'x' is not a rating"),
        ("user,a,b,rating\n1,2,3,4\n", "no item column.*data.columns.item"),
        ("1,1,1,100\n1,2,2,soon\n1,3,2,200\n", "line 2: 'soon' is not a time"),
        ("1,1,1,01/02/2024\n1,2,2,03/04/2024\n", "day first or month first"),
        ("1,1,3\n1,2,3\n", "every rating is 3"),
        (MANY.replace("\n", ",ok\n").replace("7,0,3,ok", '7,0,3,"ok'), "line 8: .* opens a quote"),
        ("".join(f"{n},1,{n * 997}\n" for n in range(50)), "line 2: '997' looks like an id"),
        (
            "a,x,881250949\nb,x,891717742\n",
            "line 1: '881250949' looks like an id, a count or a time",
        ),
        ("".join(f"{n},1,{n % 2}\n" for n in range(50)) + "9,9,55\n", "line 51: '55' is off"),
        ("".join(f"{n},1,{n / 7:.2f}\n" for n in range(50)) + "9,9,550\n", "line 51: '550' is off"),
        (MANY[:48] + "9,9,55\n", "line 9: '55' is off"),
        ('1,1,1,"949,111,600"\n1,2,2,"1,141,300,100"\n', "line 1: .* is not a time"),
        pytest.param("1,1,1" + "0" * 2**20, "a line of over 1,048,576", id="long line"),
        (b"\x1f\x8b broken", "cannot read ratings.csv"),
    ],
)
def test_bad_files_are_refused_by_name_and_line(text, message):
    with pytest.raises(StarcastError, match=message):
        from_text(text)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    st.lists(st.text('aé ,;\t"\n', max_size=9), min_size=30, max_size=30),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.integers(1, 200),
)
def test_neither_the_form_nor_the_block_size_changes_the_rows(
    monkeypatch, notes, sep, end, codec, block
):
    monkeypatch.setattr(delimited, "BLOCK", block)
    expected = [(f"u{n % 13}" + "é" * (n > 120), f"0{n}", n % 5 + 1) for n in range(130)]
    frame = pd.DataFrame(expected, columns=["user", "item", "rating"])
    frame["note"] = ["ok"] * 100 + notes
    text = frame.to_csv(index=False, sep=sep, lineterminator=end)
    assert rows(from_text(text.encode(codec))) == expected


def test_a_fault_in_a_later_block_has_its_line(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 64)
    text = "user,item,rating\n" + "".join(f"{n},1,{n % 5}\n" for n in range(300))
    for fault, message in (("9,9\n", "expected 3"), ("9,9,x\n", "'x' is not")):
        with pytest.raises(StarcastError, match=f"line 302: {message}"):
            from_text(text + fault)


def test_huge_ids_stay_whole_and_take_one_row_each():
    ids = ["2000000000", "12345678901234567890", "12345678901234567891"]
    data = from_text("".join(f"{user},{user},{n}\n" for n, user in enumerate(ids)))
    assert (rows(data), data.user_rows) == ([(i, i, n) for n, i in enumerate(ids)], 4)


@pytest.mark.parametrize(
    "text", ["1\n50\n", '"movieId"\n"1"\n"50"\n', "item,\n1,\n50,\n", "1 4\n50 2\n"]
)
def test_lists_of_ids(text):
    Path("ids.csv").write_text(text)
    assert read_users(Path("ids.csv")).to_pylist() == ["1", "50"]


def test_a_zip_is_never_extracted(tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("../outside.csv", CLEAN)
    assert rows(from_text(buffer.getvalue())) == EXPECTED
    assert not (tmp_path.parent / "outside.csv").exists()


def test_settings_override_what_is_detected():
    text = "a;b;c;d\n5;x;u;soon\n3;y;u;later\n"
    columns = "{user:c,item:2,rating:a,time:false}"
    data = from_text(text, f"data.columns={columns}", "data.scale=[1,5,0.5]")
    assert (rows(data), data.scale) == ([("u", "x", 5), ("u", "y", 3)], Scale(1, 5, 9))
    with pytest.raises(StarcastError, match="line 2: '5' is off the rating scale"):
        from_text(text, f"data.columns={columns}", "data.scale=[1,4]")


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([0, 1], Scale(0, 1, 2)),
        ([1, 2, 4, 5], Scale(1, 5, 5)),
        ([0.5, 2, 3, 5], Scale(0.5, 5, 10)),
        ([0.1, 0.2, 0.7], Scale(0.1, 0.7, 7)),
        (range(1, 101), Scale(1, 100)),
        ([-9.95, 0.13, 1.7, 9.9], Scale(-9.95, 9.9)),
    ],
)
def test_scales(values, scale):
    assert from_text("".join(f"{n},1,{v}\n" for n, v in enumerate(values))).scale == scale


def test_years_genres_and_attributes():
    Path("items.dat").write_text(
        "1::2001: A Film (1968)::Drama|Sci-Fi\n2::Untitled::(no genres listed)\n"
        "3::New (2020)::Drama\n"
    )
    Path("users.csv").write_text("job,user\ncook,a\ncook,b\n,c\n")
    data = from_text("a,1,1\nb,2,2\nc,4,2\n", "data.items=items.dat", "data.users=users.csv")
    items = data.items
    assert data.item_ids.to_pylist() == ["1", "2", "3", "4"]
    assert (items.years, items.year.tolist()) == ([1968, 2020], [0, 2, 1, 2, 2])
    assert items.genre_names == ["Drama", "Sci-Fi"]
    assert items.genres.tolist() == [[1, 1], [0, 0], [1, 0], [0, 0], [0, 0]]
    np.testing.assert_array_equal(data.users.blocks, [[[1], [1], [0], [0]]])


def test_a_year_column_wins_over_the_title():
    Path("items.csv").write_text("year,movieId,title\n1999,1,Film (1950)\n,2,Other (1960)\n")
    assert from_text("a,1,1\nb,2,2\n", "data.items=items.csv").items.years == [1960, 1999]


def test_an_item_table_that_matches_nothing_shows_both_sides():
    Path("items.csv").write_text("item,title\ntt01,Film\n")
    with pytest.raises(StarcastError, match=r"items.csv \(such as \['tt01'\]\).*\['1'\]"):
        from_text("a,1,1\nb,2,2\n", "data.items=items.csv")


def test_a_folder_of_parts_is_its_files_one_after_the_other():
    ratings = planted(users=40, items=30, timed=True).drop(columns="score")
    whole, (first, second, third) = dataset(*FILES), (ratings[n : n + 130] for n in (0, 130, 260))
    Path("parts/day=3").mkdir(parents=True)
    first.to_csv("parts/day=1.csv.gz", index=False)
    second[second.columns[::-1]].to_parquet("parts/day=2.parquet")
    third.to_csv("parts/day=3/0.csv", index=False)
    ratings[390:].to_csv("parts/day=10.csv", index=False)
    ratings[:0].to_csv("parts/day=11.csv", index=False)
    for name, text in {"_SUCCESS": "", ".0.crc": "x", "empty.csv": ""}.items():
        Path("parts", name).write_text(text)
    Path("items.csv").rename("parts/items.csv")
    words = [*FILES, "data.path=parts", "data.items=parts/items.csv"]
    assert dataset(*words).fingerprint == whole.fingerprint
    first.drop(columns="time").to_csv("parts/day=12.csv", index=False)
    with pytest.raises(StarcastError, match=r"different columns: parts/day=1\.csv\.gz has"):
        dataset(*words)
    first.assign(time=0).to_csv("parts/day=12.csv", index=False)
    with pytest.raises(StarcastError, match=r"times in parts/day=12\.csv are far from"):
        dataset(*words)


def test_a_colon_in_a_cell_is_not_half_a_delimiter(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 64)
    expected = [(f"u{n}" + ":a:b" * (n == 150), f"i{n}", n % 5 + 1) for n in range(400)]
    assert rows(from_text("".join(f"{u}::{i}::{r}\n" for u, i, r in expected))) == expected


def test_blocks_with_few_ids_and_with_many_share_a_column(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 8000)
    expected = [(f"u{n * (n > 2000)}", f"i{n}", n % 5 + 1) for n in range(3000)]
    assert rows(from_text("".join(f"{u},{i},{r}\n" for u, i, r in expected))) == expected


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_timestamps_in_parquet_are_read_in_their_own_unit_and_zone(unit):
    time = pd.to_datetime([1705312800, 1706745600], unit="s", utc=True).tz_convert("Asia/Tokyo")
    frame = pd.DataFrame({"user": [1, 2], "item": 1, "rating": [1, 2], "time": time.as_unit(unit)})
    assert from_text(frame.to_parquet()).train.time.tolist() == [1705312800, 1706745600]
