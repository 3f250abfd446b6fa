"""Reads the lists, dictionaries, text and numbers in a pickle from its opcodes. Nothing is imported or called."""

import pickletools
from typing import Any

_VALUES = ("BININT", "BININT1", "BININT2", "INT", "LONG", "LONG1", "BINFLOAT", "FLOAT")
_TEXTS = ("BINUNICODE", "SHORT_BINUNICODE", "UNICODE", "BINSTRING", "SHORT_BINSTRING", "STRING")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, name: str, argument: Any) -> None:
        if name in _VALUES + _TEXTS or name in _CONSTANTS:
            self.stack.append(_CONSTANTS.get(name, argument))
        elif name in _TUPLE_SIZES:
            self.stack.append(self._take(len(self.stack) - _TUPLE_SIZES[name]))
        elif name in ("LIST", "TUPLE", "EMPTY_LIST"):
            self.stack.append([] if name == "EMPTY_LIST" else self._take(self._marks.pop()))
        elif name in ("DICT", "EMPTY_DICT"):
            self.stack.append({} if name == "EMPTY_DICT" else _pairs(self._take(self._marks.pop())))
        elif name in ("APPEND", "APPENDS"):
            items = self._take(len(self.stack) - 1 if name == "APPEND" else self._marks.pop())
            self.stack[-1].extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._take(len(self.stack) - 2 if name == "SETITEM" else self._marks.pop())
            self.stack[-1].update(_pairs(items))
        elif name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            self.stack.append(self._memo[argument])
        elif name == "MARK":
            self._marks.append(len(self.stack))
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"it holds more than lists, text and numbers ({name}), and evenstep runs no pickle's code")

    def _take(self, start: int) -> list[Any]:
        items, self.stack[start:] = self.stack[start:], []
        return items


def read_plain_pickle(content: bytes) -> Any:
    machine = _Machine()
    for opcode, argument, _ in pickletools.genops(content):
        machine.step(opcode.name, argument)
    return machine.stack.pop()


def _pairs(items: list[Any]) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))
