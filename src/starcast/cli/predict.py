"""`starcast predict`."""

import sys
from argparse import Namespace

from starcast.errors import require
from starcast.inference.output import write_table
from starcast.inference.store import load_model


def execute(arguments: Namespace) -> None:
    pairs, output = arguments.pairs, arguments.output
    require(not output or output.resolve() != pairs.resolve(), f"-o would overwrite {pairs}")
    require(not output or not output.is_dir(), f"-o {output} is a folder")
    result = load_model(arguments.model, arguments.device).predict(pairs, arguments.probabilities)
    write_table(result, output)
    print(
        f"Predicted {len(result):,} pairs; {result.attrs['unknown_users']:,} had an unknown user "
        f"and {result.attrs['unknown_items']:,} an unknown item",
        file=sys.stderr,
    )
