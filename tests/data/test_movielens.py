"""Tiny invented archives in GroupLens' three layouts."""

import hashlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from helpers import dataset, rows

from starcast import StarcastError
from starcast.data.loading import load_dataset
from starcast.training.config import compose
from starcast.training.settings import check

DAT = {
    "ratings.dat": "1::10::5::100\n2::10::3::200\n2::11::4::300\n",
    "movies.dat": "10::Café: A Story (1995)::Comedy\n11::Other, The (1980)::Comedy|Drama\n",
}
CSV = {
    "ratings.csv": "userId,movieId,rating,timestamp\n1,10,5.0,100\n2,10,3.0,200\n2,11,4.0,300\n",
    "movies.csv": "movieId,title,genres\n10,Café: A Story (1995),Comedy\n"
    '11,"Other, The (1980)",Comedy|Drama\n',
}
LAYOUTS = {
    "ml-100k": {
        "u.data": "1\t10\t5\t100\n2\t10\t3\t200\n2\t11\t4\t300\n",
        "u1.base": "1\t10\t5\t100\n2\t10\t3\t200\n",
        "u1.test": "2\t11\t3\t300\n",
        "u.item": "10|Café: A Story (1995)|01-Jan-1995||x|0|1|0\n11|Other, The (1980)|||x|0|1|1\n",
        "u.genre": "unknown|0\nComedy|1\nDrama|2\n\n",
        "u.user": "1|24|M|cook|00001\n2|53|M|pilot|00002\n",
    },
    "ml-1m": DAT | {"users.dat": "1::F::1::10::00001\n2::F::56::16::00002\n"},
    "ml-10m": DAT,
    **dict.fromkeys(["ml-20m", "ml-25m", "ml-32m", "ml-latest-small"], CSV),
}
WHOLE = ["data.test_fraction=0", "data.val_fraction=0"]


def archive(name):
    (folder := Path("source", name)).mkdir(parents=True)
    for file, text in LAYOUTS[name].items():
        (folder / file).write_text(text, "latin-1" if name in ("ml-100k", "ml-1m") else "utf-8")
    return Path(shutil.make_archive(name, "zip", "source"))


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_from_a_zip_or_a_folder(name):
    for path in (archive(name), "source", f"source/{name}"):
        data = dataset(f"data={name}", f"data.path={path}", *WHOLE)
        assert rows(data) == [("1", "10", 5), ("2", "10", 3), ("2", "11", 4)]
        assert data.items.titles[:2] == ["Café: A Story (1995)", "Other, The (1980)"]
        assert (data.items.years, data.items.genre_names) == ([1980, 1995], ["Comedy", "Drama"])
        assert data.items.genres[:2].tolist() == [[1, 0], [1, 1]]
        assert len(data.users.blocks) == (name in ("ml-100k", "ml-1m"))


def test_a_published_split():
    data = dataset("data=ml-100k", f"data.path={archive('ml-100k')}", "data.split=u1", *WHOLE)
    assert (len(data.train), rows(data, "test")) == (2, [("2", "11", 3)])


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as own:
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield ["data=ml-1m", f"data.url=http://127.0.0.1:{own.server_port}/ml-1m.zip", *WHOLE]
        own.shutdown()


def test_an_archive_is_downloaded_once(server):
    file = archive("ml-1m")
    overrides = [*server, f"data.sha256='{hashlib.sha256(file.read_bytes()).hexdigest()}'"]
    first = dataset(*overrides)
    file.unlink()
    assert rows(dataset(*overrides)) == rows(first) != []


@pytest.mark.parametrize(("served", "cause"), [(True, "SHA256"), (False, "404")])
def test_a_failed_download_says_how_to_supply_the_file_and_caches_nothing(server, served, cause):
    if served:
        archive("ml-1m")
    with pytest.raises(StarcastError, match=f"(?s){cause}.*data.path=.*data.url"):
        dataset(*server)
    assert not list(Path("cache").iterdir())


def test_without_a_checksum_only_a_whole_archive_is_cached_and_only_for_its_address(server):
    unchecked = [*server, "data.sha256=null"]
    whole = (file := archive("ml-1m")).read_bytes()
    file.write_bytes(whole[:-30])
    with pytest.raises(StarcastError, match="not a whole zip"):
        dataset(*unchecked)
    assert not list(Path("cache").iterdir())

    file.write_bytes(whole)
    with ThreadPoolExecutor(2) as pool:  # two runs that share the cache
        settings = [check(compose(unchecked)).data] * 2
        assert [len(data.train) for data in pool.map(load_dataset, settings)] == [3, 3]
    with pytest.raises(StarcastError, match="404"):
        dataset(*unchecked, server[1].replace("ml-1m.zip", "other.zip"))
