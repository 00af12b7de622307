"""`starcast evaluate`."""

from argparse import Namespace

from starcast.files import require_distinct, write_json
from starcast.inference.store import load_model
from starcast.report.text import metrics_table


def execute(arguments: Namespace) -> None:
    require_distinct(arguments.output, arguments.ratings)
    metrics = load_model(arguments.model, arguments.device).evaluate(arguments.ratings)
    print(metrics_table(metrics))
    if arguments.output:
        write_json(arguments.output, metrics)
