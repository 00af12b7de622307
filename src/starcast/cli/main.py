"""Running a command, and reporting its errors. A command's module is imported only when it runs."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module

from starcast.cli.arguments import WITH_OVERRIDES, build_parser
from starcast.errors import StarcastError
from starcast.messages import printable


def _unless_disk_error(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's thread hands a full disk on to the main one, which reports it."""
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)


def _leave(finished: list[bool]) -> None:
    """Skip taking the libraries apart, which lasts a fifth as long as importing them.

    The user's own code may count on that to close its files, and so gets the usual exit.
    """
    from starcast import parts

    if finished and not parts.OWN_FOLDERS:
        logging.shutdown()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    arguments, overrides = parser.parse_known_args(argv)
    hydra = arguments.command in WITH_OVERRIDES
    if (
        arguments.command == "update"
        and not arguments.ratings
        and len(overrides) == 1
        and overrides[0][:1] != "-"
    ):
        arguments.ratings = overrides.pop()  # argparse loses it if a flag comes first
    if overrides and not hydra:
        parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    arguments.overrides, finished = overrides, list[bool]()
    if argv is None:
        atexit.register(_leave, finished)  # now, so that it comes after the libraries' own

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("starcast")
    log.handlers = [logging.StreamHandler(sys.stdout if hydra else sys.stderr)]
    log.propagate = False
    log.setLevel(logging.INFO)
    threading.excepthook = _unless_disk_error
    gc.set_threshold(200_000)  # the default spends a second rescanning what the imports create
    # So that drafts are removed, and a run says how to continue.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        home = "training" if hydra else "doctor" if arguments.command == "doctor" else "using"
        module = import_module(f"starcast.cli.{home}")
        getattr(module, arguments.command)(arguments)
        finished.append(True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (StarcastError, OSError, MemoryError) as error:
        sys.exit(printable(f"starcast: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, handler)
