"""Argument parsing and error reporting. A command's module is imported only when it runs."""

import argparse
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from starcast.errors import StarcastError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("starcast", description="Train and use rating predictors.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("train", add_help=False, help="train a model; takes Hydra overrides")

    def using_a_model(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("model", type=Path, help="a run, sweep or model folder")
        command.add_argument("--device", choices=["auto", "cpu", "gpu"], default="auto")
        return command

    predict = using_a_model("predict", "predict the ratings of (user, item) pairs")
    predict.add_argument("pairs", type=Path, help="a delimited or Parquet file of user and item")
    predict.add_argument("-o", "--output", type=Path, help="CSV or .parquet; default: the screen")
    predict.add_argument(
        "-p", "--probabilities", action="store_true", help="add the probability of every level"
    )

    evaluate = using_a_model("evaluate", "score a model on held-out ratings")
    evaluate.add_argument("ratings", type=Path, help="a file of user, item and rating")
    evaluate.add_argument("-o", "--output", type=Path, help="also write the metrics as JSON")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    arguments, overrides = parser.parse_known_args(argv)
    if overrides and arguments.command != "train":
        parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    arguments.overrides = overrides

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("starcast")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stdout)], False
    log.setLevel(logging.INFO)
    gc.set_threshold(200_000)  # the default spends a second rescanning what the imports create
    try:
        import_module(f"starcast.cli.{arguments.command}").execute(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (StarcastError, OSError, MemoryError) as error:
        sys.exit(f"starcast: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
