"""The sizes that Starcast takes, and refusing what would not fit in memory."""

import math
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa

from starcast.errors import require

MAX_ROWS = 2**31 - 1  # of a file; indices are 32 bits
MAX_LINE = 1 << 20  # characters
MAX_COLUMNS = 50_000
MAX_VALUES = 100_000  # of one feature; the rarer ones are left out
MAX_TEXT = 100_000  # characters in a feature's cell
MAX_VECTOR = 4096
MAX_FEATURES = 256  # columns of a table of items or users
MAX_CONTEXTS = 32
MAX_RANK = 1024
MAX_TABLE = 2**31 - 1  # users, or items, times the rank


CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limit() -> int:
    """The machine's memory, or less if a container or a Slurm job is given less."""
    limits = [psutil.virtual_memory().total]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # no such controller, or no limit
                limits.append(int(Path(CGROUPS, controllers, *folder.parts[1:], name).read_text()))
    return min(limits)


def require_memory(size: float, what: str, remedy: str) -> None:
    total = memory_limit()
    require(
        size <= total,
        f"{what} would need about {size / 1e9:,.1f} GB of memory, and this process may use "
        f"{total / 1e9:.1f} GB: {remedy}",
    )


def release_memory(ratings: float = math.inf) -> None:
    """Hand freed memory back, so that the next stage does not add to it. Few ratings need not."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()) if ratings > 1 << 24 else ():
        pool.release_unused()
