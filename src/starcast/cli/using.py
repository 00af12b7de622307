"""The commands that use a trained model."""

import sys
from argparse import Namespace
from pathlib import Path

import starcast
from starcast.errors import require
from starcast.files import write_json
from starcast.folders import require_distinct
from starcast.inference.output import write_table
from starcast.messages import printable
from starcast.predictor import Predictor
from starcast.report.text import comparison_text, explanation_text, metrics_table


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _load(given: Namespace) -> Predictor:
    require_distinct(getattr(given, "output", None), given.items, given.new_users)
    tables = given.items or given.new_users
    require(tables or not given.text_model, "--text-model belongs with --items or --new-users")
    model = starcast.load(given.model, given.device, given.scorer, given.head)
    model = model.with_items(given.items, given.text_model) if given.items else model
    return model.with_users(given.new_users, given.text_model) if given.new_users else model


def predict(given: Namespace) -> None:
    require_distinct(given.output, given.pairs)
    result = _load(given).predict(given.pairs, given.probabilities)
    write_table(result, given.output)


def evaluate(given: Namespace) -> None:
    require_distinct(given.output, given.ratings, given.exclude)
    metrics = _load(given).evaluate(given.ratings, given.exclude)
    print(metrics_table(metrics))
    if given.output:
        write_json(given.output, metrics)


def recommend(given: Namespace) -> None:
    require_distinct(given.output, given.ratings, given.users, given.candidates, given.exclude)
    require(given.ratings or not given.scale, "--scale belongs with --ratings")
    model = _load(given)
    if given.item is not None:
        for flag in ("genre", "min_year", "max_year", "candidates", "exclude"):
            require(
                not getattr(given, flag), f"--{flag.replace('_', '-')} does not apply with --item"
            )
        users = model.audience(given.item, given.n, by=given.by, context=dict(given.context))
        write_table(users, given.output)
        return
    if given.ratings:
        model = model.fold_in(given.ratings, given.scale)
    result = model.recommend(
        given.user or given.users,
        given.n,
        by=given.by,
        genres=given.genre,
        min_year=given.min_year,
        max_year=given.max_year,
        candidates=given.candidates,
        exclude=given.exclude,
        context=dict(given.context),
    )
    write_table(result, given.output)
    if unknown := result.attrs["unknown_users"]:
        _say(f"{unknown:,} of the users have no ratings in the model, and got a newcomer's list")
    if result.empty:
        _say("No unrated item passes the filters")


def similar(given: Namespace) -> None:
    require_distinct(given.output)
    write_table(_load(given).similar(given.item, given.n, user=given.user), given.output)


def explain(given: Namespace) -> None:
    print(
        printable(
            explanation_text(_load(given).explain(given.user, given.item, dict(given.context)))
        )
    )


def export(given: Namespace) -> None:
    starcast.export(
        given.source,
        given.output,
        given.format,
        given.with_history,
        given.items_only,
        given.scorer,
        given.head,
    )
    left_out = "users" if given.items_only else "rating histories"
    _say(f"Wrote {given.output}, {'with' if given.with_history else 'without'} {left_out}")


def update(given: Namespace) -> None:
    from starcast.cli.training import report

    forget = given.forget
    listed = forget and len(forget) == 1 and Path(forget[0]).is_file()
    run = starcast.update(
        given.run,
        given.ratings,
        out=given.output,
        items=given.items,
        users=given.new_users,
        forget=Path(forget[0]) if listed else forget,
        held_out=given.all,
        original=given.original,
        text_model=given.text_model,
        device=given.device,
        scorer=given.scorer,
        head=given.head,
    )
    report(run)


def compare(given: Namespace) -> None:
    own = {key: getattr(given, key) for key in ("ratings", "rows", "device", "scorer", "head")}
    found = starcast.compare(*given.runs, out=given.output, **own)
    print(comparison_text(found.table, found.settings, found.rows))
    _say(f"Wrote {given.output}" if given.output else "Add -o PAGE.html for more detail")


def split(given: Namespace) -> None:
    parts = starcast.split(given.run, given.output, given.format, given.original)
    _say(
        f"Wrote {given.output}: {', '.join(f'{len(own):,} {name}' for name, own in parts.items())}"
    )
