import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import train

ROOT = Path(__file__).parents[2]


def test_a_wheel_works_outside_the_checkout_with_all_its_configs(tmp_path):
    for name in ("src", "conf"):
        shutil.copytree(
            ROOT / name, f"tree/{name}", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "tree")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", "tree"]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(Path("dist").iterdir()), "site", "zip")
    for source, target, pattern in (
        ("conf", "starcast/conf", "*.yaml"),
        ("src", "", "*.py"),
        ("src", "", "*.html"),
    ):
        wanted = {path.relative_to(ROOT / source) for path in (ROOT / source).rglob(pattern)}
        assert wanted and all(Path("site", target, path).exists() for path in wanted)

    command = [sys.executable, "-m", "starcast", "train", "solver=autograd", "solver.epochs=1"]
    command += ["-m", "model.rank=1,2"]  # installed, the sweeper is also found by Hydra's scan
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    for expected in (
        "synthetic",
        "Device: ",
        "tensorboard --logdir",
        "rmse",
        "starcast predict",
    ):
        assert expected in done.stdout
    assert "Warning" not in done.stderr


def test_a_mistake_gets_one_line_and_a_failing_exit():
    command = [sys.executable, "-m", "starcast", "train", "solver.swepes=3"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert (
        done.stderr == "starcast: there is no setting solver.swepes; did you mean solver.sweeps?\n"
    )


@pytest.mark.parametrize("preset", ["best", "fast"])
def test_every_preset_trains_without_a_validation_split(preset):
    metrics = train(f"experiment={preset}").metrics
    assert "val/rmse" not in metrics and metrics["test/rmse"] < 1


def test_a_file_that_the_users_own_code_left_open_is_complete_after_the_command():
    Path("mine.py").write_text(
        "import lightning\nnotes = open('notes.txt', 'w')\n"
        "class Noting(lightning.Callback):\n"
        "    def on_train_end(self, *_): notes.write('done')\n"
    )
    words = ["train", "experiment=fast", "logger=none", "+callbacks.noting._target_=mine.Noting"]
    subprocess.run([sys.executable, "-m", "starcast", *words], check=True, capture_output=True)
    assert Path("notes.txt").read_text() == "done"
