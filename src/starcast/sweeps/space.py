"""Telling the overrides that a sweep varies from those that it holds fixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from starcast.errors import require
from starcast.training.schema import INCIDENTAL

_SAME_FOR_ALL = ("data", "folds", "out", "resume", "refit", "sweep", "metrics")
_INCIDENTAL = (
    "out",
    "resume",
    "logger",
    "sweep.trials",
    "sweep.jobs",
    "sweep.final",
    *(f"trainer.{key}=" for key in INCIDENTAL if key != "max_epochs"),
)


@dataclass(frozen=True)
class Space:
    fixed: list[str]
    swept: dict[str, Override]

    @classmethod
    def of(cls, configured: Mapping[str, object], arguments: Sequence[str]) -> "Space":
        """The command line adds to the configured space, and replaces or fixes its entries."""
        lines = [*(f"{key}={values}" for key, values in configured.items()), *arguments]
        latest = {o.key_or_group: o for o in OverridesParser.create().parse_overrides(lines)}
        fixed, swept = [], {}
        for override in latest.values():
            key = override.get_key_element()
            if override.is_choice_sweep() and len(only := [*override.sweep_string_iterator()]) == 1:
                fixed.append(f"{key}={only[0]}")
            elif override.is_sweep_override():
                swept[key] = override
            else:
                fixed.append(str(override.input_line))
        for key in swept:
            require(
                key.lstrip("+").split(".")[0] not in _SAME_FOR_ALL,
                f"{key} cannot be swept: trials share one split, so that they can be compared. "
                "For several splits use folds=5, or separate runs",
            )
        return cls(fixed, swept)

    def identity(self) -> list[str]:
        """What a resumed sweep must repeat."""
        swept = [str(override.input_line) for override in self.swept.values()]
        fixed = (line.removeprefix("++") for line in self.fixed)
        return swept + sorted(line for line in fixed if not line.startswith(_INCIDENTAL))

    def example(self) -> dict[str, str]:
        """One point of the space."""
        return {
            key: str(o.value().start) if o.is_interval_sweep() else next(o.sweep_string_iterator())  # type: ignore[union-attr]
            for key, o in self.swept.items()
        }

    def overrides(self, point: Mapping[str, object]) -> list[str]:
        return [*self.fixed, *(f"{key}={value}" for key, value in point.items())]
