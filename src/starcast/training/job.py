"""What every Hydra job does first, and what comes of it."""

import io
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn
from omegaconf import DictConfig, OmegaConf

from starcast.parts import make_importable

_PATHS = ("out", "ckpt_path", "data.path", "data.test_path", "data.items", "data.users")


def enter_job(config: DictConfig) -> Path:
    """The job's folder. The user's paths and modules are found even if Hydra has moved there."""
    runtime = HydraConfig.get().runtime
    launched, moved = Path(runtime.cwd), Path(runtime.cwd) != Path.cwd()
    own = [Path(source.path) for source in runtime.config_sources if source.schema == "file"]
    for folder in [launched] * moved + own:
        make_importable(folder)
    for key in _PATHS if moved else ():
        if value := OmegaConf.select(config, key):
            OmegaConf.update(config, key, str(launched / Path(value).expanduser()))
    folder = Path(runtime.output_dir)
    return folder.relative_to(launched) if folder.is_relative_to(launched) and not moved else folder


def result_of(job: JobReturn) -> Any:
    """What the task returned or raised, without the line that Hydra prints before an error."""
    with redirect_stderr(io.StringIO()):
        return job.return_value
