"""The sizes that Starcast takes, and refusing what would not fit in memory."""

import psutil

from starcast.errors import require

MAX_ROWS = 2**31 - 1  # of a file; indices are 32 bits
MAX_LINE = 1 << 20  # characters
MAX_RANK = 1024
MAX_TABLE = 2**31 - 1  # users, or items, times the rank


def require_memory(size: float, what: str, remedy: str) -> None:
    total = psutil.virtual_memory().total
    require(
        size <= total,
        f"{what} would need about {size / 1e9:,.1f} GB of memory, and this machine has "
        f"{total / 1e9:.1f} GB: {remedy}",
    )
