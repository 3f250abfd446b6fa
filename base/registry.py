"""Named things that plugins can add to."""

from collections.abc import Mapping
from typing import TypeVar

from .errors import UsageError, suggestion

Entry = TypeVar("Entry")


class Registry(dict[str, Entry]):
    def __init__(self, kind: str, built_in: Mapping[str, Entry]) -> None:
        super().__init__(built_in)
        self._kind = kind
        self._built_in = frozenset(built_in)

    @property
    def has_added(self) -> bool:
        return len(self) > len(self._built_in)

    def register(self, name: str, entry: Entry) -> None:
        """Replacing a built-in would change what the stored settings of a run mean."""
        if name in self._built_in:
            raise ValueError(f"`{name}` is a built-in {self._kind}; choose another name")
        if not name.isidentifier():
            raise ValueError(f"`{name}` must be a name of letters, digits and underscores")
        self[name] = entry

    def find(self, name: str, hint: str = "") -> Entry:
        if name not in self:
            raise UsageError(
                f"--{self._kind}={name} is unknown.{suggestion(name, self)} There are {', '.join(self)}{hint}; "
                "--plugin adds more."
            )
        return self[name]
