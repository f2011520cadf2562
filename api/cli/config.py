"""Settings. Flags beat what a thread began with, which beats the environment, which beats the file.

Nothing is read from the working folder unless a flag names it.
"""

import difflib
import os
import re
import tomllib
import unicodedata
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    StringConstraints,
    ValidationError,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from signoff.cli.locations import user_config_file
from signoff.core.environment import base_url_variable
from signoff.core.errors import UsageError
from signoff.core.rules import Action, Rule
from signoff.core.usage import Budget, Price
from signoff.tools.mcp import McpServer

Layer = dict[str, Any]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

LIMITS = [each.name for each in fields(Budget)]
FLAGS = ("agent", "model", "db", "workspace", "commands", "unattended", "audit")
CAN_HOLD_PASSWORDS = ("db", "base_url", "mcp", "approvers")
"""No thread stores these."""
OF_THE_MODEL = ("api", "fallbacks", "price")
OF_THE_ASSISTANT = ("workspace", "commands", "protected")
OF_ONE_AGENT = (
    *("model", "route_model", "check_model", "context_window", "prompt", "mcp"),
    *OF_THE_MODEL,
    *OF_THE_ASSISTANT,
)
"""`base_url` is not one: it says where the key belongs, and without it the key would go to OpenAI."""


class RuleEntry(BaseModel, extra="forbid", defer_build=True):
    action: Action
    tool: Name | None = None
    task: bool = False
    when: str | list[str] = []

    @property
    def rule(self) -> Rule:
        return Rule(self.action, self.tool, (self.when,) if isinstance(self.when, str) else tuple(self.when), self.task)


def _is_a_rule(entry: RuleEntry) -> RuleEntry:
    try:
        _ = entry.rule
    except UsageError as error:
        raise ValueError(error) from None
    return entry


def _read_limits(given: Layer) -> Layer:
    """Only the limits that were given, so that an agent keeps the rest of its own budget."""
    limits: Layer = {name: None if str(value).lower() == "none" else str(value) for name, value in given.items()}
    budget = Budget(**limits)  # from text, as flags give it, so that `true` is not taken for 1
    return {name: getattr(budget, name) for name in limits}


class Config(BaseSettings):
    """docs/configuration.md describes each of these."""

    model_config = SettingsConfigDict(
        env_prefix="SIGNOFF_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid"
    )

    agent: Name | None = None
    agent_folder: str | None = None
    workspace: Name | None = None
    commands: bool = False
    protected: list[str] = []

    model: Name | None = None
    route_model: Name | None = None
    check_model: Name | None = None
    base_url: Name | None = None
    api: Literal["chat", "responses"] | None = None
    fallbacks: list[Name] = []
    price: Price | None = None
    context_window: PositiveInt | None = None
    prompt: str | None = None

    budget: Annotated[Layer, AfterValidator(_read_limits)] = {}
    rules: list[Annotated[RuleEntry, AfterValidator(_is_a_rule)]] = []
    unattended: bool | None = None
    request_ttl: PositiveFloat | None = None

    db: Name | None = None
    audit: Name | None = None
    plugins: list[Name] = []
    mcp: dict[str, McpServer] = Field(default={}, repr=False)
    approvers: dict[Name, SecretStr] = {}

    _file: Path | None = None
    _overrides: Layer = {}

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, init_settings: Any, *others: Any, **named: Any) -> Any:
        return (init_settings,)  # `load_config` merges the sources, as each has its own base for relative paths

    @property
    def named_file(self) -> Path | None:
        return self._file

    @property
    def overrides(self) -> Layer:
        """The settings that did not come from the file."""
        return self._overrides

    @property
    def home(self) -> Path:
        """Where configured programs start: beside the file, and never in the working folder by chance."""
        file = self._file or user_config_file()
        return file.parent if file.exists() else Path.home()


def load_config(args: Namespace, earlier: Layer | None = None, earlier_file: str | None = None) -> Config:
    """`earlier` and `earlier_file` are what a thread began with. With `args.as_begun`, no variable adds to that."""
    named = getattr(args, "config", None) or earlier_file
    path = Path(named).expanduser().absolute() if named else user_config_file()
    written = _read_file(path) if named or path.exists() else {}
    _validate(written, str(path))
    written = _anchored(written, path.parent)
    variables = _environment()
    if getattr(args, "as_begun", False):
        variables = {key: value for key, value in variables.items() if key in CAN_HOLD_PASSWORDS}
    overrides = reduce(_merged, [variables, earlier or {}, _flags(args)])
    if not named and overrides.get("agent") not in (None, written.get("agent")):
        written = {key: value for key, value in written.items() if key not in OF_ONE_AGENT}  # meant for another
    config = _validate(_merged(written, overrides), "a flag or a SIGNOFF_ variable")
    config._file, config._overrides = path if named else None, overrides
    return config


def check_flags(args: Namespace) -> None:
    _validate(_flags(args), "a flag")


def _read_file(path: Path) -> Layer:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Name another file with --config.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Save it again in that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.{_look_alike(text, error)}") from None


def _look_alike(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Text from a web page or a word processor has spaces and quotes that only look right."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    char = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if char.isascii() else f" The character there is a {unicodedata.name(char, ascii(char)).lower()}."


def _environment() -> Layer:
    try:
        layer = EnvSettingsSource(Config)()
    except SettingsError as error:
        raise UsageError(f"A SIGNOFF_ variable for a list or a table must hold JSON: {error}.") from None
    if url := base_url_variable():
        layer.setdefault("base_url", url)
    if "agent" in layer:  # a variable is set in every folder, so it must not pick up whatever lies in this one
        layer.setdefault("agent_folder", None)
    return _anchored(layer, Path.cwd())


def _flags(args: Namespace) -> Layer:
    given = {name: value for name, value in vars(args).items() if value is not None}
    layer = {name: given[name] for name in FLAGS if name in given}
    if "agent" in layer or "workspace" in layer:  # either one picks the agent
        layer = {"agent": None, "workspace": None, **layer}
    if limits := {name: given[name] for name in LIMITS if name in given}:
        layer["budget"] = limits
    return _anchored(layer, Path.cwd())


def _anchored(layer: Layer, folder: Path) -> Layer:
    """With absolute paths."""
    layer = {"agent_folder": ".", **layer} if layer.get("agent") else layer
    paths = {key: layer.get(key) for key in ("agent_folder", "workspace", "db", "audit")}
    return layer | {
        key: os.path.abspath(folder / os.path.expanduser(path))
        for key, path in paths.items()
        if path and "://" not in path
    }


def _merged(lower: Layer, higher: Layer) -> Layer:
    tables = [key for key, value in higher.items() if isinstance(value, dict) and isinstance(lower.get(key), dict)]
    return lower | higher | {key: _merged(lower[key], higher[key]) for key in tables}


def _validate(layer: Layer, source: str) -> Config:
    # BaseSettings would ignore a key's case, and take one such as `_env_file` for an option of its own.
    if unknown := next((key for key in layer if key not in Config.model_fields), None):
        raise UsageError(f"In {source}, {unknown} is not a setting. {_advice([unknown])}")
    try:
        return Config(**layer)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] == "missing")  # a typo causes both
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        raise UsageError(f"In {source}, {key} is not a setting. {_advice(problem['loc'])}")
    raise UsageError(f"In {source}, {key}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}.")


def _advice(place: Sequence[str | int]) -> str:
    """What was probably meant by an unknown key."""
    tables: dict[Any, Any] = {"budget": Budget, "price": Price, "rules": RuleEntry, "mcp": McpServer}
    name, known = str(place[-1]), list((tables[place[0]] if len(place) > 1 else Config).__pydantic_fields__)
    if name == "api_key":
        return "Put the key in OPENAI_API_KEY."
    if name in Config.model_fields:
        return f"Move {name} above the file's first [table]."
    close = difflib.get_close_matches(name.lower(), known, 1)
    return f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(known)}."
