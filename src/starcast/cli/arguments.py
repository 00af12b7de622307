"""The commands and their flags. Nothing slow is imported here, so that --help is instant."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

from starcast.version import __version__

# These take Hydra overrides, and Hydra prints their help.
WITH_OVERRIDES = {
    "train": "train a model",
    "explore": "describe ratings in an HTML page",
    "baselines": "score a ladder of simple models",
    "study": "study the neighbour hybrid over k",
}


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.strip("[]").split(",")]


def setting(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def own_parts(command: ArgumentParser) -> None:
    for role in ("scorer", "head"):
        command.add_argument(
            f"--{role}", metavar="MODULE.CLASS", help=f"if the model has your own {role}"
        )


def _after_training(commands: Any) -> None:
    def command(name: str, summary: str, opens_models: bool = True) -> Callable[..., Any]:
        own = commands.add_parser(name, help=summary, description=summary)
        if opens_models:
            own.add_argument("--device", choices=["auto", "cpu", "gpu"], default="auto")
            own_parts(own)
        if name != "compare":
            own.add_argument("run", type=Path, help="a run or sweep folder")
            own.add_argument(
                "-o", "--output", type=Path, metavar="FOLDER", required=True, help="a new folder"
            )
            own.add_argument(
                "--original", type=Path, metavar="FILE", help="the ratings of a run of format 1"
            )
        return own.add_argument

    add = command("update", "continue from a run with new ratings")
    add("ratings", type=Path, nargs="?", help="new and changed ratings")
    add("--items", type=Path, metavar="FILE", help="a table of new or changed items")
    add("--new-users", type=Path, metavar="FILE", help="likewise, of users")
    add(
        "--forget",
        nargs="+",
        action="extend",
        metavar="USERS",
        help="ids to remove, or a file of them",
    )
    add("--all", action="store_true", help="also learn the rows that the run held out")
    add("--text-model", metavar="NAME", help="if the run had a data.text_model")

    add = command("compare", "compare runs with the first, with paired intervals")
    add("runs", type=Path, nargs="+", metavar="RUN")
    add("--ratings", type=Path, metavar="FILE", help="rows to score that no run was fitted on")
    add("--rows", choices=["test", "val"], help="which held-out rows to score (test)")
    add("-o", "--output", type=Path, metavar="FILE", help="also write an HTML page")

    add = command("split", "write a run's training, validation and test rows", False)
    add("--format", choices=["csv", "parquet"], default="csv")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("starcast", description="Train and use rating predictors.")
    parser.add_argument("--version", action="version", version=f"starcast {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in WITH_OVERRIDES.items():
        commands.add_parser(name, add_help=False, help=f"{summary}; takes Hydra overrides")

    def using_a_model(name: str, summary: str, output: str | None) -> ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("model", type=Path, help="a run, sweep or model folder")
        command.add_argument("--device", choices=["auto", "cpu", "gpu"], default="auto")
        own_parts(command)
        add = command.add_argument
        add("--items", type=Path, metavar="FILE", help="a table of new items, with their features")
        add("--new-users", type=Path, metavar="FILE", help="likewise, of new users")
        add("--text-model", metavar="NAME", help="for those, if the run had a data.text_model")
        if name in ("recommend", "explain"):
            add(
                "--context",
                nargs="+",
                action="extend",
                type=setting,
                default=[],
                metavar="NAME=VALUE",
            )
        if output:
            command.add_argument("-o", "--output", type=Path, metavar="FILE", help=output)
        return command

    table = "CSV or .parquet; default: the screen"
    add = using_a_model("predict", "predict the ratings of (user, item) pairs", table).add_argument
    add("pairs", type=Path, help="a delimited or Parquet file of user and item")
    add("-p", "--probabilities", action="store_true", help="add the probability of every level")

    recommend = using_a_model("recommend", "list the best unrated items for users", table)
    add = recommend.add_mutually_exclusive_group(required=True).add_argument
    add("--user", nargs="+", action="extend", metavar="ID", help="one user, or several")
    add("--users", type=Path, metavar="FILE", help="a list of users")
    add("--all", action="store_true", help="every user")
    add("--item", help="list the best users for this item instead: an id or a title")
    add("--ratings", type=Path, metavar="FILE", help="a new user's ratings, by item or by title")
    add = recommend.add_argument
    add("-n", type=int, default=10, help="items for each user (10)")
    add("--by", choices=["watch", "rating"], default="watch", help="watch: weighted by exposure")
    add(
        "--genre", action="append", default=[], help="only this genre; repeat it for any of several"
    )
    add("--min-year", type=int, metavar="YEAR", help="only items from this year on")
    add("--max-year", type=int, metavar="YEAR", help="only items up to this year")
    add("--candidates", type=Path, metavar="FILE", help="only the items in this list")
    add("--exclude", type=Path, metavar="FILE", help="(user, item) pairs, or items, to leave out")
    add("--scale", type=numbers, metavar="LOW,HIGH", help="the scale of --ratings, if it differs")

    similar = using_a_model("similar", "list the items, or the users, most like one", table)
    add = similar.add_mutually_exclusive_group(required=True).add_argument
    add("--item", help="an id or a title")
    add("--user", metavar="ID")
    similar.add_argument("-n", type=int, default=10, help="how many (10)")

    add = using_a_model("explain", "split one prediction into its terms", None).add_argument
    add("--user", required=True, metavar="ID")
    add("--item", required=True, help="an id or a title")

    add = using_a_model("evaluate", "score held-out ratings", "also write JSON").add_argument
    add("ratings", type=Path, help="a file of user, item and rating")
    add("--exclude", type=Path, metavar="FILE", help="the training pairs, for an export")

    summary = "write a model to hand on"
    own_parts(export := commands.add_parser("export", help=summary, description=summary))
    add = export.add_argument
    add("source", type=Path, help="a checkpoint, or a run or model folder")
    add("-o", "--output", type=Path, metavar="FOLDER", required=True, help="a new folder")
    add("--format", choices=["model", "onnx", "parquet"], default="model")
    add("--with-history", action="store_true", help="include who rated what, and when")
    add("--items-only", action="store_true", help="leave out every user; anyone can be folded in")

    _after_training(commands)

    summary = "check this machine's devices and kernels, and time them"
    commands.add_parser("doctor", help=summary, description=summary)
    return parser
