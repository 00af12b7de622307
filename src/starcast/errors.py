"""The exceptions that users are meant to see."""


class StarcastError(ValueError):
    """Bad input or a bad setting. The message names the cause, and needs no traceback."""


class DivergenceError(StarcastError):
    """Training ran away. A sweep records this apart from other failures."""


class Lost(StarcastError):
    """A process of the run has died. The run can be resumed."""


class OutOfMemory(StarcastError):
    """The GPU was too small, or too full. A resumed sweep tries such a trial again."""


def require(condition: object, message: str) -> None:
    """Raise `StarcastError(message)` unless `condition` holds."""
    if not condition:
        raise StarcastError(message)


def require_at_least(minimum: float, section: str, **settings: float | None) -> None:
    """Check numeric settings of one section; None means "not set" and passes."""
    for key, value in settings.items():
        require(
            value is None or minimum <= value < float("inf"),
            f"{section}.{key} must be at least {minimum}, not {value}",
        )
