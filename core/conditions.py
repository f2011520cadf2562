"""The small language in which a rule tests an argument."""

from __future__ import annotations

import ast
import contextlib
import json
import operator
import posixpath
import re
import unicodedata
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any

from signoff.core.errors import UsageError

_CONDITION = re.compile(r"\s*([\w.-]+)\s*(<=|>=|==|!=|<|>|(?<=\s)under\s|(?<=\s)in\s)\s*(\S.*?)\s*", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Condition:
    """A test of one argument, written as `total < 100`, `path under drafts/`, `to == sales` or `size in ["s", "m"]`."""

    def __init__(self, text: str) -> None:
        if not (parts := _CONDITION.fullmatch(text)):
            raise UsageError(
                f"Cannot read the condition {text!r}. Write ARGUMENT, one of < <= > >= == != under in, VALUE."
            )
        self.argument, self.operator, self.written = parts[1], parts[2].strip(), parts[3]
        self.value: Any = self.written
        for read in (ast.literal_eval, json.loads):  # True and 'a' as well as true and "a"
            with contextlib.suppress(ValueError, SyntaxError):
                self.value = read(self.written)
        if isinstance(self.value, tuple | set):
            self.value = list(self.value)
        if self.operator in _ORDERS and type(self.value) not in (int, float):
            raise UsageError(f"The condition {text!r} needs one number after {self.operator}.")
        if self.operator == "in" and not isinstance(self.value, list):
            raise UsageError(f'The condition {text!r} needs a JSON list, such as ["a", "b"].')
        if self.value is self.written and re.search(r"\s(and|or)\s+[\w.]+\s*([<>=!]|under\s|in\s)", self.written):
            raise UsageError(f"Give {text!r} as separate conditions, or put its value in double quotes.")
        if self.value is self.written and ("*" in self.written or self.written.startswith("~")):
            raise UsageError(f"The condition {text!r} expands neither * nor ~. Put it in double quotes if it is meant.")

    @property
    def parameter(self) -> str:
        return self.argument.split(".")[0]

    def holds(self, args: dict[str, Any], every: bool) -> bool:
        """Raises where it cannot tell. It must hold for `every` item of a list or part of a folder, or for any."""
        value: Any = args
        for key in self.argument.split("."):
            value = value[key]
        if isinstance(value, list) and not (self.operator in ("==", "!=") and isinstance(self.value, list)):
            return bool(value) and (all if every else any)(self._holds_for(item, every) for item in value)
        return self._holds_for(value, every)

    def _holds_for(self, value: Any, every: bool) -> bool:
        if self.operator in _ORDERS:
            return bool(_ORDERS[self.operator](_number(value), _number(self.value)))
        if self.operator == "under":
            path, folder = (
                _path(each) for each in (value, self.value if isinstance(self.value, str) else self.written)
            )
            if path.is_absolute() != folder.is_absolute() or ".." in path.parts or "\\" in value:
                raise ValueError("the path could be anywhere")
            if every:
                return path.is_relative_to(folder)
            path, folder = (_path(str(each).casefold()) for each in (path, folder))  # as some disks compare
            return path.is_relative_to(folder) or folder.is_relative_to(path)
        if self.operator == "in":
            return any(_is_equal(value, each) for each in self.value)
        return (value == self.written or _is_equal(value, self.value)) == (self.operator == "==")


def _number(value: Any) -> Decimal:
    """A `Decimal` argument is text in JSON."""
    if not (number := Decimal(str(value))).is_finite():
        raise ValueError("not a number")
    return number


def _path(text: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath(unicodedata.normalize("NFC", text)))


def _is_equal(value: Any, wanted: Any) -> bool:
    if isinstance(value, bool) != isinstance(wanted, bool) and None not in (value, wanted):
        raise ValueError("only one of them is a truth value")
    if int in (type(value), type(wanted)) or float in (type(value), type(wanted)):
        with contextlib.suppress(ArithmeticError):
            return _number(value) == _number(wanted)
    return bool(value == wanted)
