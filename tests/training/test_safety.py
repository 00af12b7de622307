"""Figures that are true, and files that stay."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import FILES, SHORT, assert_identical, events, planted, train

import starcast
from starcast import StarcastError, limits
from starcast.cli.main import main
from starcast.devices import choose_device
from starcast.inference.checkpoint import read_checkpoint
from starcast.solvers.gibbs.solver import Gibbs
from starcast.training.module import SolverModule

STORED = Path(__file__).parents[1] / "inference/format1"


def saved(run):
    return yaml.safe_load((run.folder / "config.yaml").read_text())


def test_under_slurm_no_fit_resumes_from_another(monkeypatch):
    clean = train(*SHORT["sgd"])
    other = train(*SHORT["sgd"], "data.seed=1")
    shutil.copy(other.folder / "checkpoints/last.ckpt", "hpc_ckpt_1.ckpt")
    for name, value in {"NTASKS": "1", "JOB_ID": "7", "JOB_NAME": "x", "PROCID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    step, handler = SolverModule.training_step, signal.getsignal(signal.SIGUSR1)

    def preempted(self, batch, index):
        os.kill(os.getpid(), signal.SIGUSR1)
        return step(self, batch, index)

    monkeypatch.setattr(SolverModule, "training_step", preempted)
    monkeypatch.setattr("lightning.pytorch.trainer.connectors.signal_connector.call", lambda _: 0)
    assert_identical(train(*SHORT["sgd"]), clean)
    assert [path.name for path in Path().rglob("hpc_*")] == ["hpc_ckpt_1.ckpt"]
    assert signal.getsignal(signal.SIGUSR1) == handler


def test_rows_that_were_fitted_are_scored_apart(study):
    model, test = starcast.load(study / "run"), pd.read_csv(study / "test.csv")
    given = pd.read_csv(study / "ratings.csv")
    fitted = model.trained.catalogue.row_counts[0].sum()
    metrics = model.evaluate(pd.concat([given, test]))
    assert (metrics["fitted/count"], metrics["test/count"]) == (
        fitted,
        len(given) + len(test) - fitted,
    )
    run = json.loads((study / "run/metrics.json").read_text())
    squares = sum(run[f"{part}/rmse"] ** 2 * run[f"{part}/count"] for part in ("val", "test"))
    assert metrics["test/rmse"] == pytest.approx((squares / metrics["test/count"]) ** 0.5)

    starcast.export(study / "run", "plain")
    plain = starcast.load("plain")
    with pytest.raises(StarcastError, match="seems to hold the rows that the model was fitted on"):
        plain.evaluate(pd.concat([given, test]))
    apart = plain.evaluate(pd.concat([given, test]), exclude=given)
    assert apart["test/rmse"] == pytest.approx(run["test/rmse_no_time"])


def test_a_refit_on_test_rows_without_times_keeps_the_time_terms():
    frame = planted(timed=True).drop(columns="score")
    test, later = frame[::10], frame[5::10]
    frame.drop([*test.index, *later.index]).to_csv("ratings.csv", index=False)
    errors = []
    for rows in (test, test.drop(columns="time")):
        rows.to_csv("test.csv", index=False)
        run = train(*FILES, *SHORT["gibbs"], "data.test_path=test.csv", "refit=all")
        errors.append(starcast.load(run.folder).evaluate(later))
    assert errors[1]["test/rmse"] < errors[0]["test/rmse"] + 0.015 < errors[1]["test/rmse_no_time"]


def test_a_preset_wins_over_a_saved_config():
    planted(users=40, items=30)
    start = f"from={train(*FILES, *SHORT['gibbs'], 'model.rank=3', 'seed=4').folder}/config.yaml"
    for preset in ("best", "fast"):
        words = [f"experiment={preset}", *["solver.sweeps=10"] * (preset == "best")]
        assert saved(train(start, *words)) == saved(train(*FILES, "seed=4", *words))
    table = pd.read_csv(train(start, "sweep=tpe", "sweep.trials=2").folder / "leaderboard.csv")
    assert {"model.rank", "solver.lr"} < set(table)


def test_the_fast_preset_follows_the_data_and_matches_ridge_effects_where_it_is_sparse():
    planted(users=5000, items=2000, density=0.002, item_spread=0.6)
    files = ["data=file", "data.path=ratings.csv"]
    run, ladder = train(*files, "experiment=fast"), starcast.baselines(*files).table
    assert run.metrics["test/rmse"] < ladder.set_index("model").rmse["ridge item+user"] + 0.01
    assert saved(run)["solver"]["epochs"] > saved(train("experiment=fast"))["solver"]["epochs"]


@pytest.mark.parametrize("solver", ["solver=sgd", "solver=autograd solver.batch_size=1024"])
@pytest.mark.parametrize("fraction", [0, 0.1])
@pytest.mark.parametrize("head", ["gaussian", "ordinal"])
def test_the_noise_level_is_that_of_unseen_rows(solver, fraction, head):
    test = planted().sample(frac=0.2, random_state=0)
    test.to_csv("test.csv", index=False)
    words = [
        *solver.split(),
        "solver.l2_row=2",
        "solver.epochs=10",
        f"data.val_fraction={fraction}",
    ]
    model = starcast.load(train(*FILES, *words, f"head={head}", "data.test_path=test.csv").folder)
    result, own = model.predict(test, probabilities=True), model.model.head
    stated = (own.spread * own.noise).item() if head == "gaussian" else None
    if stated is None:
        squares = result.filter(like="p_") @ np.arange(1, 6) ** 2 - result.prediction**2
        stated = squares.mean() ** 0.5
    assert stated == pytest.approx(((result.prediction - test.rating) ** 2).mean() ** 0.5, rel=0.05)


@pytest.mark.parametrize(("name", "best"), [("nll", min), ("ece", min), ("fcp", max)])
def test_the_objective_chooses_the_kept_epoch_and_stops_the_fit(name, best):
    planted()
    loose = ["solver=sgd", "solver.l2_user=0", "solver.l2_row=0", "solver.patience=2"]
    run = train(*FILES, *loose, f"sweep.objective=val/{name}")
    curve = {event.step: event.value for event in events(run.folder).Scalars(f"val/{name}")}
    assert run.metrics["epochs"] == best(curve, key=curve.get) == max(curve) - 2
    assert_identical(train(f"from={run.folder}/config.yaml"), run)


def test_only_synthetic_ratings_are_called_so(capsys):
    planted(users=30, items=20)
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults:\n  - override /data: file\ndata:\n  path: ratings.csv\n"
    )
    for words, synthetic in (
        (["--config-dir", "own", "experiment=mine"], False),
        (["data=demo"], True),
    ):
        main(["train", *words, *SHORT["sgd"]])
        assert ("ratings were synthetic" in capsys.readouterr().out) == synthetic


def test_a_gpu_is_always_named_with_its_index(monkeypatch):
    for name, value in {"is_available": True, "device_count": 2, "current_device": 1}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr("starcast.devices.fault_of", lambda _: None)
    assert choose_device("auto", "device") == torch.device("cuda", 1)


def test_an_analysis_replaces_only_its_own_files():
    planted(users=30, items=20)
    Path("d").mkdir()
    shutil.copy("ratings.csv", "d/baselines.csv")
    Path("d/report.html").write_text("mine")
    with pytest.raises(StarcastError, match=r"would overwrite d/baselines\.csv"):
        starcast.baselines("data=file", "data.path=d/baselines.csv", "out=d")
    with pytest.raises(StarcastError, match="was not written by this command"):
        starcast.explore(*FILES, "out=d")
    assert Path("d/report.html").read_text() == "mine" and len(os.listdir("d")) == 2
    for penalty in (1, 2):
        table = starcast.baselines(*FILES, "out=e", f"penalty={penalty}").table
    pd.testing.assert_frame_equal(pd.read_csv("e/baselines.csv"), table)


def test_resuming_keeps_the_users_files_and_no_output_replaces_a_runs():
    words = ["sweep=tpe", *SHORT["sgd"], "out=run", "resume=true"]
    train(*words, "sweep.trials=1")
    mine = [Path("run", name, "notes.txt") for name in ("model", "checkpoints", "winner")]
    for path in mine:
        path.write_text("mine")
    assert train(*words, "sweep.trials=5").metrics["trial"] != 0
    assert [path.read_text() for path in mine] == ["mine"] * 3

    starcast.export("run", "plain")
    for name in ("checkpoints/last.ckpt", "metrics.json", "1/config.yaml", "model/model.json"):
        with pytest.raises(SystemExit, match="would overwrite a file of the run"):
            main(["similar", "plain", "--item", "1", "-o", f"run/{name}"])
    with pytest.raises(StarcastError, match="would overwrite a file of the run"):
        starcast.load("plain").save("run/model")
    main(["similar", "run", "--item", "1", "-o", "run/similar.csv"])


def test_an_edited_description_is_refused(study):
    file = shutil.copytree(study / "run/model", Path("copy")) / "model.json"
    file.write_text(file.read_text().replace('"high": 5.0', '"high": 10.0'))
    with pytest.raises(StarcastError, match=r"model\.json is damaged, or has been edited"):
        starcast.load("copy")


@pytest.mark.parametrize("name", ["items.parquet", "history.safetensors"])
def test_a_flipped_bit_beside_a_checkpoint_is_found(study, name):
    file = shutil.copytree(study / "run/checkpoints", Path("copy")) / name
    whole = file.read_bytes()
    for place in [*range(0, 400, 23), *range(400, len(whole), len(whole) // 15)]:
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(StarcastError, match=f"{name} is damaged"):
            starcast.export("copy/last.ckpt", "out")


def test_what_a_killed_writer_leaves_is_cleared_by_the_next(study):
    code = (
        "import os, pathlib, starcast.files as f\n"
        "with f.replacing(pathlib.Path('shipped')) as draft:\n"
        "    draft.mkdir(); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", code])
    assert len(list(Path().glob(".partial-*"))) == 1
    starcast.export(study / "run", "other")
    assert os.listdir() == ["other"]


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_the_memory_check_knows_a_containers_limit(line, file, monkeypatch, tmp_path):
    Path(file).parent.mkdir()
    Path(file).write_text("40000000\n")
    Path("memory.max").write_text("max\n")
    Path("own").write_text(f"{line}\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "own")
    with pytest.raises(StarcastError, match=r"may use 0\.0 GB"):
        train("model.rank=1024")


@pytest.mark.parametrize("name", sorted(os.listdir(STORED / "runs")))
def test_runs_of_format_1_resume_and_their_configs_train(name):
    """Each was interrupted, and `unbroken` is what it would have scored. Never regenerate them."""
    shutil.copy(STORED / "ratings.csv", ".")
    run = json.loads((STORED / "runs.json").read_text())[name]
    folder = shutil.copytree(STORED / "runs" / name, "run")
    words = ["data=file", "data.path=ratings.csv", *run["overrides"].split()]
    resumed = train(*words, f"out={folder}", "resume=true").metrics
    again = train(f"from={STORED}/runs/{name}/{'1/' * (name == 'sweep')}config.yaml").metrics
    # The rest of a chain draws other numbers, and the RMSE of so few rows then varies by 0.015.
    tolerance = 0.05 if name == "gibbs" else 0.02
    assert resumed["test/rmse"] == pytest.approx(run["unbroken"], abs=tolerance)
    assert again["test/rmse"] == pytest.approx(
        run["unbroken"], abs=0.02 + 0.03 * (name in ("sweep", "gibbs"))
    )
    if name != "sweep":
        assert min(event.step for event in events(folder).Scalars("train/rmse")) > 1


def test_a_chain_of_format_1_goes_on_from_its_stored_state(monkeypatch):
    shutil.copy(STORED / "ratings.csv", ".")
    shutil.copytree(STORED / "runs/gibbs", "run")
    stored, step, checked = read_checkpoint(Path("run/checkpoints/last.ckpt")), Gibbs.step, []

    def watched(solver, epoch, index):
        if (epoch, index) == (stored["epoch"] + 1, 0):
            torch.testing.assert_close(solver.state_dict()["chain"], stored["solver"]["chain"])
            factors = stored["state_dict"]["model.scorer.item_factors"]
            checked.append(solver.problem.model.scorer.item_factors.equal(factors))
        step(solver, epoch, index)

    monkeypatch.setattr(Gibbs, "step", watched)
    train("from=run/config.yaml", "out=run", "resume=true")
    assert checked == [True]
