import errno
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import SHORT, assert_identical, train
from numba.core.caching import CacheImpl

import starcast
from starcast import StarcastError
from starcast.cli.main import main
from starcast.compiling import compiled

ROOT = Path(__file__).parents[2]


def test_killed_runs_and_grids_resume_to_the_unbroken_result():
    command = [sys.executable, "-m", "scripts.checks.kills", "--kills", "3"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and "'grid'" in done.stdout, done.stderr


@contextmanager
def files_limited_to(size):
    """Writing past the limit fails as it does on a full disk."""
    before, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_leaves_a_run_that_resumes_and_says_how(capsys):
    words = [*SHORT["sgd"], "model.rank=128", "trainer.progress=false", "trainer.accelerator=cpu"]
    unbroken = train(*words)
    with files_limited_to(500_000), pytest.raises(SystemExit, match=r"cannot write run/.*\.ckpt"):
        main(["train", *words, "out=run"])
    assert "out=run resume=true" in capsys.readouterr().out
    assert not [*Path("run").rglob("*.ckpt"), *Path("run").rglob(".partial*")]
    assert_identical(train(*words, "out=run", "resume=true"), unbroken)


def test_a_full_disk_leaves_earlier_outputs_as_they_were(study):
    model = starcast.load(study / "run")
    model.save("model")
    Path("out.csv").write_text("earlier")
    with files_limited_to(20_000):
        with pytest.raises(OSError, match="cannot write model"):
            model.save("model")
        with pytest.raises(OSError, match="cannot write tables"):
            starcast.export("model", "tables", "parquet")
        with pytest.raises(SystemExit, match=r"cannot write out\.csv"):
            main(["recommend", "model", "--all", "-o", "out.csv"])
    assert {path.name for path in Path().iterdir()} == {"model", "out.csv"}
    assert Path("out.csv").read_text() == "earlier"
    assert_identical("model", study / "run")


def test_kernels_run_where_no_cache_can_be_written(monkeypatch):
    def read_only(*arguments, **options):
        raise OSError(errno.EROFS, "read-only")

    for locator in CacheImpl._locator_classes:
        monkeypatch.setattr(locator, "ensure_cache_path", read_only)
    assert compiled()(lambda x: x + 1)(1) == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.rank=5000", "0 to 1024, not 5000.* 20.0 GB"),
        ("data.scale=[1,5,0.001]", "4,001 levels, over the limit of 101.* 16.0 GB"),
        ("model.rank=1024", r"would need about 0.1 GB of memory, and this process may use 0.0 GB"),
    ],
)
def test_sizes_past_the_limits_are_refused_with_their_memory(override, message, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=40e6))
    with pytest.raises(StarcastError, match=message):
        train(override, "out=run")
    assert not Path("run").exists()


def test_titles_cannot_drive_the_terminal_or_a_spreadsheet(capfd):
    Path("ratings.csv").write_text("a,1,1\nb,2,5\n")
    Path("items.csv").write_text("item,title\n1,\x1b[2Jwiped\n2,=1+1\n")
    starcast.fit("ratings.csv", "items.csv", solver="sgd").save("model")
    main(["recommend", "model", "--all"])
    shown = capfd.readouterr().out
    assert "\x1b" not in shown and "[2Jwiped" in shown and "'=1+1" in shown
