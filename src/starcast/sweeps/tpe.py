"""A search by Optuna's TPE, with its study in SQLite."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna import distributions
from optuna.trial import TrialState

from starcast.errors import StarcastError
from starcast.sweeps.results import Points, Pruned, read_result, unfinished
from starcast.sweeps.space import Space
from starcast.training.settings import Settings

CHECKS = 3  # a trial is judged after a quarter, half and three quarters of its epochs
KEPT_PERCENT = 60
_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED}
_studies: dict[Path, optuna.Study] = {}


def open_study(folder: Path, settings: Settings) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    url = sqlalchemy.URL.create("sqlite", database=str(folder / "study.db"))
    storage = optuna.storages.RDBStorage(
        url.render_as_string(), {"connect_args": {"timeout": 60}}, skip_compatibility_check=True
    )
    # A commit then survives a kill, though not a power cut, without waiting for the disk.
    sqlalchemy.event.listen(
        storage.engine, "checkout", lambda db, *_: db.execute("PRAGMA synchronous=OFF")
    )
    return optuna.create_study(
        storage=storage,
        study_name="starcast",
        direction="maximize" if settings.maximize else "minimize",
        pruner=optuna.pruners.PercentilePruner(KEPT_PERCENT, n_min_trials=4),
        load_if_exists=True,
    )


def _distribution(key: str, override: Override) -> distributions.BaseDistribution:
    sweep: Any = override.value()
    try:
        if isinstance(sweep, IntervalSweep):
            # Hydra makes both ends floats, unless they are cast by int(interval(...)).
            whole = isinstance(sweep.start, int)
            kind: Any = distributions.IntDistribution if whole else distributions.FloatDistribution
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        if isinstance(sweep, RangeSweep) and isinstance(values := sweep.range(), range):
            return distributions.IntDistribution(values[0], values[-1], step=values.step)
        return distributions.CategoricalDistribution(list(override.sweep_string_iterator()))
    except (ValueError, IndexError) as error:
        raise StarcastError(f"{key}: {error}") from error


class Tpe:
    """A `baseline` is the first trial. It lies outside the space, so the study has no value."""

    def __init__(self, space: Space, settings: Settings, baseline: dict[str, str]) -> None:
        self.settings, self.baseline = settings, baseline
        self.space = {key: _distribution(key, override) for key, override in space.swept.items()}
        self.points: Points = {}

    def batches(self, folder: Path) -> Iterator[list[int]]:
        """The numbers of the next trials to run. Those that a kill left open come first."""
        sweep = self.settings.sweep
        study = _studies[folder := folder.absolute()] = open_study(folder, self.settings)
        try:
            if self.baseline and not study.trials:
                facts = {"baseline": self.baseline}
                study.add_trial(optuna.create_trial(state=TrialState.FAIL, user_attrs=facts))
            self.points = {t.number: t.user_attrs.get("baseline", t.params) for t in study.trials}
            running = [trial.number for trial in study.get_trials(False, [TrialState.RUNNING])]
            # The study has closed these, so they only reach the leaderboard.
            failed = study.get_trials(False, [TrialState.FAIL])
            closed = {
                t.number: self.points[t.number]
                for t in failed
                if t.user_attrs or t.params.keys() == self.space.keys()
            }
            for number in unfinished(folder, closed):
                yield [number]
            while running := running or self._ask(
                study, min(sweep.jobs, sweep.trials - len(self.points))
            ):
                whole = {
                    n: self.points[n] for n in running if self.points[n].keys() == self.space.keys()
                }
                if pending := unfinished(folder, whole):
                    yield pending
                for number in running:
                    result = read_result(folder, number) or {}
                    state = _STATES.get(result.get("status", ""), TrialState.FAIL)
                    study.tell(number, result.get(sweep.objective), state)
                running = []
        finally:
            del _studies[folder]

    def _ask(self, study: optuna.Study, count: int) -> list[int]:
        numbers = []
        for _ in range(count):
            # Seeded for each trial, so a resumed search neither repeats itself nor changes course.
            seed = (self.settings.seed * 1_000_003 + len(self.points)) % 2**32
            with warnings.catch_warnings(action="ignore"):
                study.sampler = optuna.samplers.TPESampler(
                    seed=seed, multivariate=True, constant_liar=self.settings.sweep.jobs > 1
                )
            trial = study.ask(self.space)
            self.points[trial.number] = trial.params
            numbers.append(trial.number)
        return numbers


class Pruner:
    """Abandons a trial that is behind most finished ones of the same length at the same point."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        study, solver = _studies.get(folder) or open_study(folder, settings), settings.solver
        frozen = study.get_trials(False, [TrialState.RUNNING])
        own = (optuna.Trial(study, t._trial_id) for t in frozen if t.number == settings.sweep.trial)
        self.trial = next(own, None)
        self.length = solver.arguments.get("epochs") or solver.arguments.get("sweeps", 0)

    def __call__(self, value: float, done: int, total: int) -> None:
        if (
            self.trial
            and done < total
            and done * (CHECKS + 1) // total > (done - 1) * (CHECKS + 1) // total
        ):
            # Optuna compares values of one step, and trials of other lengths use other steps.
            with warnings.catch_warnings(action="ignore"):  # a second try reports them again
                self.trial.report(value, self.length * 10_000 + done)
            if self.trial.should_prune():
                raise Pruned
