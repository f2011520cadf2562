"""Rules that allow, ask about or deny a tool call or a task. Deny beats ask beats allow."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, get_args

from signoff.core.conditions import Condition
from signoff.core.copies import copy_json
from signoff.core.errors import UsageError

Action = Literal["deny", "ask", "allow"]
Predicate = Callable[[dict[str, Any]], bool]


@dataclass(frozen=True)
class Verdict:
    action: Action
    reason: str = ""
    rule: str | None = None
    """What gave the verdict."""


@dataclass(frozen=True)
class Rule:
    action: Action
    tool: str | None = None
    """A name, or a pattern such as `send_*`."""
    when: tuple[str | Predicate, ...] = ()
    """Conditions on the arguments, all of which must hold. A function gets the arguments as a dict."""
    task: bool = False
    """The rule is for the task gate, and its conditions test the routing."""

    def __post_init__(self) -> None:
        when: Any = self.when
        object.__setattr__(self, "when", (when,) if isinstance(when, str) or callable(when) else tuple(when))
        if self.action not in get_args(Action):
            raise UsageError(f"A rule's action is allow, ask or deny, not {self.action!r}.")
        if self.task == (self.tool is not None) or not isinstance(self.tool, str | None):
            raise UsageError('A rule takes either a tool\'s name ("*" for all) or task=True.')
        _ = self.conditions  # so that a bad one fails where it is written

    @classmethod
    def allow(cls, tool: str | None = None, *when: str | Predicate, task: bool = False) -> Rule:
        return cls("allow", tool, when, task)

    @classmethod
    def ask(cls, tool: str | None = None, *when: str | Predicate, task: bool = False) -> Rule:
        return cls("ask", tool, when, task)

    @classmethod
    def deny(cls, tool: str | None = None, *when: str | Predicate, task: bool = False) -> Rule:
        return cls("deny", tool, when, task)

    def __str__(self) -> str:
        tests = " and ".join(each if isinstance(each, str) else getattr(each, "__name__", "test") for each in self.when)
        return f"{self.action} {self.tool or 'task'}" + (f" when {tests}" if tests else "")

    @cached_property
    def conditions(self) -> list[Condition]:
        return [Condition(each) for each in self.when if isinstance(each, str)]

    def covers(self, tool: str | None) -> bool:
        return self.task if tool is None else self.tool is not None and fnmatchcase(tool, self.tool)

    def matches(self, args: dict[str, Any], parameters: Mapping[str, Any]) -> bool:
        """A test that cannot be made counts against the call: it matches a deny or an ask, and no allow."""
        if any(each.parameter not in args and each.parameter not in parameters for each in self.conditions):
            return False
        allows = self.action == "allow"
        try:
            args = {key: each["default"] for key, each in parameters.items() if "default" in each} | args
            return all(each.holds(args, every=allows) for each in self.conditions) and all(
                each(copy_json(args)) is True if allows else each(copy_json(args))
                for each in self.when
                if callable(each)
            )
        except Exception:
            return not allows


def apply_rules(
    rules: Iterable[Rule], tool: str | None, args: dict[str, Any], parameters: Mapping[str, Any]
) -> Verdict | None:
    """The strictest verdict of the rules for this tool or, with no tool, for the task."""
    matching = [rule for rule in rules if rule.covers(tool) and rule.matches(args, parameters)]
    if not matching:
        return None
    rule = min(matching, key=lambda rule: get_args(Action).index(rule.action))
    return Verdict(rule.action, f"The rule `{rule}` applies.", str(rule))


def check_rules(rules: Iterable[Rule], parameters: Mapping[str | None, Mapping[str, Any]]) -> None:
    """Refuses a rule that a typo would keep from ever matching. `parameters` is by tool, and `None` is the task."""
    for rule in rules:
        covered = [name for name in parameters if rule.covers(name)]
        if not covered and (close := difflib.get_close_matches(str(rule.tool), map(str, parameters), 1, 0.88)):
            raise UsageError(f"The rule `{rule}` names no tool. Did you mean {close[0]}?")
        known = sorted({key for name in covered for key in parameters[name]})
        for condition in rule.conditions:
            if covered and condition.parameter not in known:
                raise UsageError(
                    f"The rule `{rule}` tests {condition.parameter!r}, which is none of: {', '.join(known)}."
                )
