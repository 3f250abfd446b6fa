"""Declares a setting once, as a dataclass field; flags, help, checks and resume rules all follow from it."""

import dataclasses
import enum
import math
import typing
from collections.abc import Callable, Mapping
from typing import Any

from base.faults import FlagFault, suggestion

Patterns = tuple[str, ...]
Values = Mapping[str, Any]


class OnResume(enum.Enum):
    """What becomes of a recorded setting when its run goes on."""

    FORGOTTEN = "never inherited"
    FREE = "inherited, free to change"
    ANNOUNCED = "inherited; a change is announced and recorded"
    FIXED = "inherited; a change is refused"


@dataclasses.dataclass(frozen=True)
class Bound:
    wording: str
    holds: Callable[[float], bool]


POSITIVE = Bound("above 0", lambda value: value > 0)
NOT_NEGATIVE = Bound("0 or more", lambda value: value >= 0)
FRACTION = Bound("at least 0 and below 1", lambda value: 0 <= value < 1)
OFFSET = Bound("within a million of 0", lambda value: abs(value) <= 10**6)


def up_to(most: int, least: int = 1) -> Bound:
    return Bound(f"from {least} to {most:,}", lambda value: least <= value <= most)


# Far above real use. Beyond them a run would exhaust the memory or the integers rather than say what is wrong.
BATCH, CLASSES, DEVICES, IMAGE_SIDE, WIDTH = map(up_to, (2**20, 20_000_000, 256, 8192, 65_536))
STEPS, STEPS_OR_NONE = up_to(2**31 - 1), up_to(2**31 - 1, least=0)
SEED = Bound(f"from 0 to {2**31 - 1}", lambda value: 0 <= value < 2**31)


@dataclasses.dataclass(frozen=True)
class Option:
    help: str
    on_resume: OnResume
    bound: Bound | None
    choices: tuple[str, ...]
    is_path: bool
    is_repeatable: bool
    name: str = ""
    kind: Any = None
    default: Any = None

    def check(self, value: Any) -> None:
        if self.choices and value not in self.choices:
            hint = suggestion(str(value), self.choices)
            raise FlagFault(f"--{self.name}={value} is not one of {', '.join(self.choices)}.{hint}")
        if self.bound and not (abs(value) < math.inf and self.bound.holds(value)):
            raise FlagFault(f"--{self.name} must be {self.bound.wording}, not {value}.")


def option(
    default: Any,
    help: str,
    on_resume: OnResume = OnResume.FIXED,
    bound: Bound | None = None,
    choices: tuple[str, ...] = (),
    *,
    is_path: bool = False,
    is_repeatable: bool = False,
) -> Any:
    """A field with its flag's description. A default outside the bound or the choices means "not given"."""
    described = Option(help, on_resume, bound, choices, is_path, is_repeatable)
    return dataclasses.field(default=default, metadata={"option": described})


def options_of(settings_class: type) -> dict[str, Option]:
    kinds = typing.get_type_hints(settings_class)
    return {
        field.name: dataclasses.replace(
            field.metadata["option"], name=field.name, kind=kinds[field.name], default=field.default
        )
        for field in dataclasses.fields(settings_class)
    }
