"""`starcast predict`."""

import sys
from argparse import Namespace

from starcast.files import require_distinct
from starcast.inference.output import write_table
from starcast.inference.store import load_model


def execute(arguments: Namespace) -> None:
    pairs, output = arguments.pairs, arguments.output
    require_distinct(output, pairs)
    result = load_model(arguments.model, arguments.device).predict(pairs, arguments.probabilities)
    write_table(result, output)
    print(
        f"Predicted {len(result):,} pairs; {result.attrs['unknown_users']:,} had an unknown user "
        f"and {result.attrs['unknown_items']:,} an unknown item",
        file=sys.stderr,
    )
