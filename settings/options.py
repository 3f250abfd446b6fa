"""Declares a flag once, as a dataclass field with all its rules. Parsing, help, checks and resuming follow from it."""

import dataclasses
import enum
import functools
import math
import re
import typing
from collections.abc import Callable, Mapping
from typing import Any

from ..base.errors import UsageError, suggestion
from ..base.files.paths import last_name

Patterns = tuple[str, ...]
Values = Mapping[str, Any]  # Some flags by name. Those that were not given are absent.


class OnResume(enum.Enum):
    """What becomes of a recorded setting when its run resumes."""

    FORGOTTEN = "never inherited"
    FREE = "inherited, free to change"
    ANNOUNCED = "inherited; a change is announced and recorded"
    FIXED = "inherited; a change is refused"


FORGOTTEN, FREE, ANNOUNCED, FIXED = OnResume


@dataclasses.dataclass(frozen=True)
class Bound:
    wording: str
    holds: Callable[[float], bool]


def up_to(most: int, least: int = 1) -> Bound:
    return Bound(f"from {least} to {most:,}", lambda value: least <= value <= most)


POSITIVE = Bound("above 0", lambda value: value > 0)
NOT_NEGATIVE = Bound("0 or more", lambda value: value >= 0)
FRACTION = Bound("at least 0 and below 1", lambda value: 0 <= value < 1)
SHARE = Bound("from 0 to 1", lambda value: 0 <= value <= 1)
FACTOR = Bound("above 0 and at most 1", lambda value: 0 < value <= 1)
SEED = up_to(2**31 - 1, least=0)
# Limits far above real use. Larger values would exhaust the memory or overflow an integer, with no clear message.
BATCH, CLASSES, DEVICES, IMAGE_SIDE, WIDTH = map(up_to, (2**20, 20_000_000, 256, 8192, 65_536))
STEPS, STEPS_OR_NONE = up_to(2**31 - 1), up_to(2**31 - 1, least=0)


@dataclasses.dataclass(frozen=True)
class Option:
    help: str
    on_resume: OnResume = OnResume.FIXED
    bound: Bound | None = None
    choices: tuple[str, ...] = ()
    validate: Callable[[Any], object] | None = None  # Raises a ValueError that completes "--flag=value ...".
    is_path: bool = False
    is_repeatable: bool = False
    is_required: bool = False

    # The rest concern flags of `train`.
    # An alternative flag. Giving both is refused, and this one replaces it in a recipe or a stored run.
    excludes: str = ""
    displaces: tuple[str, ...] = ()  # Further flags that it removes from a recipe or a stored run.
    options_for: str = ""  # For name=value options: the flag that names the backbone or task they go to.
    needs: tuple[str, Any] | None = None  # A flag and a value, without which this one has no effect.
    debug: Any = None  # Its value under --debug, in a new run.
    anchor: Callable[[Any], Any] | None = None  # Makes its paths work from any working directory.
    per_host: bool = False  # It may differ between workers, as any path may.
    from_weights: bool = False  # With --init_from=RUN, that run's value becomes its default.
    overrides_weights: bool = False  # `predict`, `eval`, `export`, `index` and `match` take it with --init_from.
    in_eval: bool = False  # `eval` takes it, to describe its data.
    names_scored_set: bool = False  # `eval` takes it, and then ignores the sets that the run was scored on.

    # `options_of` fills these in.
    name: str = ""
    kind: Any = None
    default: Any = None
    group: str = ""

    @property
    def is_boolean(self) -> bool:
        return self.kind in (bool, bool | None)

    @property
    def described(self) -> str:
        choices = f" One of: {', '.join(self.choices)}." if self.choices else ""
        return self.help + choices + (f" Default: {self.default}." if self.default else "")

    def check(self, value: Any) -> None:
        if self.choices and value not in self.choices:
            hint = suggestion(str(value), self.choices)
            raise UsageError(f"--{self.name}={value} is not one of {', '.join(self.choices)}.{hint}")
        if self.bound and not (abs(value) < math.inf and self.bound.holds(value)):
            raise UsageError(f"--{self.name} must be {self.bound.wording}, not {value}.")
        try:
            if self.validate and value:
                self.validate(value)
        except ValueError as error:
            raise UsageError(f"--{self.name}={value} {error}.") from None


def option(default: Any, help: str, *rules: Any, **named_rules: Any) -> Any:
    """A field with the rules of `Option`. A default outside the bound or the choices means "not given"."""
    return dataclasses.field(default=default, metadata={"option": Option(help, *rules, **named_rules)})


@functools.cache
def options_of(settings_class: Any) -> dict[str, Option]:
    """A flag's group is the `HEADING` of the class that declares it."""
    kinds = typing.get_type_hints(settings_class)
    groups = {name: vars(base).get("HEADING", "Flags") for base in settings_class.__mro__ for name in vars(base)}
    return {
        field.name: dataclasses.replace(
            field.metadata["option"],
            name=field.name,
            kind=kinds[field.name],
            default=field.default,
            group=groups[field.name],
        )
        for field in dataclasses.fields(settings_class)
        if "option" in field.metadata
    }


class CommandSettings:
    """The flags of a command other than `train`. Subclasses are dataclasses."""

    @classmethod
    def from_flags(cls: Any, given: Values) -> Any:
        settings = cls(**given)
        if missing := [
            f"--{name}" for name, each in options_of(cls).items() if each.is_required and not given.get(name)
        ]:
            raise UsageError(f"This command needs {' and '.join(missing)}. --help lists its flags.")
        settings.check()
        return settings

    def check(self) -> None:
        """Refuses flags that do not go together."""


def without_paths(settings: Any) -> dict[str, Any]:
    """The flags that hold absolute paths, cut to their last names. For what may be passed on to others."""

    def cut(text: str) -> str:
        name, equals, paths = text.partition("=") if re.match(r"[\w.-]+=", text) else ("", "", text)
        return name + equals + ",".join(map(last_name, paths.split(",")))

    values = {name: getattr(settings, name) for name in options_of(settings.__class__)}
    texts = {name: cut(value) for name, value in values.items() if isinstance(value, str)}
    lists = {name: tuple(map(cut, value)) for name, value in values.items() if isinstance(value, tuple)}
    return {name: value for name, value in (texts | lists).items() if value != values[name]}
