"""Where Hydra starts a command, for the command line and for Python alike."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobRuntime, run_job
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, read_write

from hydra_plugins.starcast_sweeper import StarcastSweeper
from starcast.errors import require
from starcast.folders import CONFIG, MULTIRUN, SWEEP
from starcast.training.claiming import require_unused
from starcast.training.cluster import launch
from starcast.training.config import ROOT, config_loader, explained, prepared, quoted
from starcast.training.job import enter_job, result_of
from starcast.training.schema import plain_config, typed
from starcast.training.targets import target_of


def _train(config: DictConfig) -> Any:
    """The task of one Hydra job."""
    from starcast.training.run import run

    require(
        not config.sweep.space,
        "sweep.space is searched by Starcast's own sweeper; leave hydra/sweeper out",
    )
    folder = enter_job(config)
    if HydraConfig.get().mode == RunMode.MULTIRUN or not config.out:
        return run(config, folder)
    return run(config, Path(config.out))


def _analyse(command: str, config: DictConfig) -> Any:
    """Explore, baselines or study: a function and a module of that name, and its `Settings`."""
    folder, module = enter_job(config), import_module(f"starcast.analysis.{command}")
    config.out = config.out or str(folder)
    return getattr(module, command)(typed(module.Settings, plain_config(config), ""))


def main(command: str, words: Sequence[str]) -> Any:
    """A command's result; None if Hydra only printed something, as for --help.

    This is what `hydra.main` does, but with these words instead of `sys.argv`, with the result
    returned, and without the global state that the caller's own Hydra application may hold.
    """
    # Python 3.14, unlike 3.15, refuses the lazy help text that Hydra gives one of its flags.
    with patch.object(ArgumentParser, "_check_help", create=True):
        parser = get_args_parser()
    parser.prog = f"starcast {command}"
    flags, unknown = parser.parse_known_intermixed_args(words)
    require(not unknown, f"there is no flag {' '.join(unknown)}")
    require(not flags.experimental_rerun, "to run a job again, use from=RUN/config.yaml")
    if command != ROOT:
        require(not flags.multirun, f"starcast {command} does not sweep")
        require(not any(w.startswith("from=") for w in words), "from= belongs to starcast train")
    Plugins.instance().register(StarcastSweeper)  # an editable install hides it from the scan
    with explained(command), _own_state():
        hydra = Hydra(command, config_loader(flags.config_path, flags.config_dir))
        name = flags.config_name or command
        flags.overrides = prepared(flags.overrides, hydra.config_loader)
        clicks = command != ROOT and "data.columns.rating=false" in flags.overrides
        require(not clicks, f"starcast {command} needs ratings")
        if flags.help or flags.hydra_help:
            return (hydra.app_help if flags.help else hydra.hydra_help)(name, parser, flags)
        if flags.cfg:
            return hydra.show_cfg(name, flags.overrides, flags.cfg, flags.package, flags.resolve)
        if flags.info:
            return hydra.show_info(flags.info, name, flags.overrides)
        if flags.shell_completion:
            return hydra.shell_completion(name, flags.overrides)
        task = _train if command == ROOT else partial(_analyse, command)
        return _start(hydra, name, task, flags, claims=command == ROOT)


def _start(
    hydra: Hydra, name: str, task: Callable[[DictConfig], Any], flags: Namespace, claims: bool
) -> Any:
    config = hydra.compose_config(
        name, flags.overrides, RunMode.MULTIRUN, validate_sweep_overrides=False
    )
    several = flags.multirun or config.hydra.mode == RunMode.MULTIRUN
    key = "hydra.sweep.dir" if several else "hydra.run.dir"
    HydraConfig.instance().set_config(config)
    folder = Path(OmegaConf.select(config, key))
    if claims:
        _require_free(config, folder, several, key)
    require(not folder.is_file(), f"out={folder} is a file")
    for callback in config.hydra.callbacks.values():
        target_of(callback, "a Hydra callback")
    made = [own for own in (folder, *folder.parents) if not own.exists()]
    try:
        if several:
            fixed = [f"{key}={quoted(str(folder))}", "hydra.mode=MULTIRUN"]
            return _results(hydra.multirun(name, task, [*flags.overrides, *fixed]))
        parsed = OverridesParser.create().parse_overrides(flags.overrides)
        ConfigLoaderImpl.validate_sweep_overrides_legal(parsed, RunMode.RUN, from_shell=True)
        with read_write(config.hydra):  # which is quicker than composing again
            config.hydra.run.dir, config.hydra.mode = str(folder).replace("${", r"\${"), RunMode.RUN
        context = HydraContext(hydra.config_loader, callbacks := Callbacks(config))
        callbacks.on_run_start(config=config, config_name=name)
        job = run_job(task, config, key, None, context)
        callbacks.on_run_end(config=config, config_name=name, job_return=job)
        return result_of(job)
    finally:
        with suppress(OSError):  # Hydra makes the folder even for a command that is then refused
            for own in made:
                own.rmdir()


def _require_free(config: DictConfig, folder: Path, several: bool, key: str) -> None:
    """Checked before Hydra, or any of its callbacks, writes there."""
    out = Path(config.out) if config.out else folder
    named = config.out or "new_folder" not in OmegaConf.get_cache(config)
    require(named or not config.resume, "resume=true needs out=, the run to continue")
    require(not several or out == folder, f"give either out= or {key}, not both")
    require(not several or not config.ckpt_path, "ckpt_path= continues one run, not a sweep")
    ours = config.hydra.sweeper._target_.endswith(StarcastSweeper.__name__)
    if not launch().rank:
        require_unused(out, config.resume, CONFIG if not several else SWEEP if ours else MULTIRUN)


def _results(returned: Any) -> Any:
    """The finished sweep; or from another sweeper, the list of its jobs' runs."""
    if returned is None or isinstance(returned, list | tuple):
        jobs = (job for batch in returned or () for job in batch)
        return [job.return_value for job in jobs if isinstance(job, JobReturn)]
    return returned


@contextmanager
def _own_state() -> Iterator[None]:
    """Put back what the caller's own Hydra application had."""
    config, runtime = HydraConfig.instance().cfg, JobRuntime().conf.copy()
    try:
        yield
    finally:
        HydraConfig.instance().cfg, JobRuntime().conf = config, runtime
