"""What reaches the terminal."""

import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # what a terminal would obey instead of showing


def printable(text: str) -> str:
    return re.sub(CONTROL, "\ufffd", text)


@contextmanager
def silenced(*libraries: str) -> Iterator[None]:
    """Let these loggers report only errors inside the block."""
    levels = {logger: logger.level for logger in map(logging.getLogger, libraries)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def learn_the_rest(share: float, run: object) -> str:
    told = f"The model learned from {min(share, 0.99):.0%} of the ratings. To learn the rest:"
    return f"{told}\n  starcast update {shlex.quote(str(run))} --all -o NEW_RUN"
