"""Whether the Triton kernels may be used on a card: they must first pass `proof.py` on it.

The proof runs in a process of its own, since a faulty kernel can take its CUDA context down.
"""

import hashlib
import json
import logging
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from starcast.files import cache_folder, write_json

log = logging.getLogger("starcast")
DRIVER = Path("/proc/driver/nvidia/version")
TIMEOUT = 600  # seconds, most of them for compiling
_known: dict[str, "Verdict"] = {}


class Verdict(NamedTuple):
    fault: str | None
    seconds: dict[str, dict[str, float]]  # of one pass, by solver and by version of the kernels


def obstacle(device: torch.device) -> str | None:
    if not find_spec("triton"):
        return "Triton is not installed"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "the Triton kernels need compute capability 8.0"
    return None


def facts(device: torch.device) -> dict[str, str]:
    """A verdict holds for as long as these do."""
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    found = {
        "card": torch.cuda.get_device_name(device),
        "capability": "{}.{}".format(*torch.cuda.get_device_capability(device)),
        "driver": DRIVER.read_text().partition("\n")[0] if DRIVER.exists() else "unknown",
        "CUDA": str(torch.version.cuda),
        "torch": str(torch.__version__),
        "kernels": hashlib.sha256(sources).hexdigest()[:12],
    }
    with suppress(PackageNotFoundError):
        found["triton"] = version("triton")
    return found


def verdict_on(device: torch.device, afresh: bool = False) -> Verdict:
    key = hashlib.sha256(json.dumps(facts(device)).encode()).hexdigest()[:16]
    file = cache_folder() / f"triton-{key}.json"
    if afresh:
        _known.pop(key, None)
    elif key not in _known:
        with suppress(OSError, ValueError, TypeError):
            _known[key] = Verdict(**json.loads(file.read_text()))
    if key not in _known:
        log.info("Checking the Triton kernels on this card, which takes about a minute, once")
        _known[key], lasting = _prove(device)
        with suppress(OSError):  # a read-only cache costs another check next time
            if lasting:
                write_json(file, _known[key]._asdict())
    return _known[key]


def _prove(device: torch.device) -> tuple[Verdict, bool]:
    """And whether the verdict is worth keeping, which it is not if the card was only busy."""
    program = (
        f"import sys; sys.path[:] = {sys.path!r}; from starcast.kernels.proof import main; main()"
    )
    try:
        done = subprocess.run(
            [sys.executable, "-c", program, str(device)],
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        return Verdict(f"the Triton kernels' check took over {TIMEOUT} s", {}), False
    if not done.returncode:
        return Verdict(None, json.loads(done.stdout.splitlines()[-1])), True
    cause = (done.stderr.strip() or f"exit code {done.returncode}").splitlines()[-1][:200]
    passing = done.returncode in (-2, -9, -15) or "out of memory" in cause or "busy" in cause
    return Verdict(f"the Triton kernels failed their check ({cause})", {}), not passing
