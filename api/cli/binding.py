"""Keeps an imported agent on the model server that its thread uses.

A model takes its server from `OPENAI_BASE_URL` as it is built, often while its module is imported. Python imports a
module once, so the user's modules are forgotten, and run again, when they are wanted for another server.
"""

import contextlib
import os
import sys
import sysconfig
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from signoff.agent import Agent
from signoff.core.errors import UsageError
from signoff.core.text import without_credentials
from signoff.models import Model
from signoff.models.source import default_url

VARIABLE = "OPENAI_BASE_URL"


@dataclass
class _Imported:
    agent: str = ""
    given: str | None = None
    """The variable, as the import found it."""
    left: str | None = None
    """And as it left it, which differs if the code loads a `.env` file."""
    modules: dict[str, ModuleType] = field(default_factory=dict)


_last = _Imported()
_on_default_server: weakref.WeakSet[Model] = weakref.WeakSet()


@contextlib.contextmanager
def server_url(url: str | None) -> Iterator[None]:
    """The server for models that are built inside. What the agent's code makes of the variable ends here too."""
    before = os.getenv(VARIABLE)
    _set(url or before)
    try:
        yield
    finally:
        _set(before)


@contextlib.contextmanager
def importing_for_this_server(agent: str, package: str) -> Iterator[None]:
    given = os.getenv(VARIABLE)
    loaded = {name: module for name, module in _last.modules.items() if sys.modules.get(name) is module}
    if loaded and given == _last.given and (agent == _last.agent or given == _last.left):
        _set(_last.left)
    else:
        while loaded:
            del sys.modules[loaded.popitem()[0]]
    before = set(sys.modules)
    try:
        yield
    finally:
        new = {name: module for name, module in sys.modules.copy().items() if name not in before}
        own = {package, *(_top(name) for name, module in new.items() if _may_hold_a_model(module))} - {"signoff"}
        _last.modules = loaded | {name: module for name, module in new.items() if _top(name) in own}
        _last.agent, _last.given, _last.left = agent, given, os.getenv(VARIABLE)


def is_on_default_server(model: Model) -> bool:
    return (model.url or "").rstrip("/") == default_url().rstrip("/")


def refuse_leftover_models(agent: Agent, name: str) -> None:
    """A library, which is not imported again, may hand out a model that it built for another thread's server."""
    settings = agent.settings
    for main in (settings.model, settings.route_model, settings.check_model):
        for model in (main, *main.fallbacks):
            if is_on_default_server(model):
                _on_default_server.add(model)
            elif model in _on_default_server and model.url:
                raise UsageError(
                    f"{name} keeps a model that was built for {without_credentials(model.url)}, which is not this "
                    f"thread's server. Run `signoff resume` with {VARIABLE}={without_credentials(default_url())}."
                )


def _may_hold_a_model(module: ModuleType) -> bool:
    """The user's own code may. A library is left alone unless it plainly does, as few can be imported twice."""
    names = vars(module) if type(module) is ModuleType else {}  # a lazy module would load if it were looked at
    file = Path(names.get("__file__") or "")
    is_library = {"site-packages", "dist-packages"} & set(file.parts) or file.is_relative_to(
        sysconfig.get_path("stdlib")
    )
    is_own = file.suffix == ".py" and not is_library
    return is_own or any(issubclass(type(value), Agent | Model) for value in list(names.values()))


def _top(name: str) -> str:
    return name.partition(".")[0]


def _set(url: str | None) -> None:
    if url is None:
        os.environ.pop(VARIABLE, None)
    else:
        os.environ[VARIABLE] = url
