"""Imports the user's own agent."""

import contextlib
import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from signoff.agent import Agent
from signoff.cli.binding import importing_for_this_server, refuse_leftover_models
from signoff.cli.config import Config
from signoff.core.errors import UsageError


def import_agent(config: Config) -> Agent:
    """`config.agent` is `module:name` or `file.py:name`. It names an agent, or a function that returns one.

    Call it inside `server_url(config.base_url)`.
    """
    assert config.agent
    source, colon, name = config.agent.rpartition(":")
    if not colon or name.endswith(".py"):
        source, name = config.agent, "agent"
    package = Path(source).stem if source.endswith(".py") else source.partition(".")[0]
    with importing_for_this_server(config.agent, package), _failures_named(config.agent):
        module = _import(source, config.agent_folder)
        if not hasattr(module, name):
            agents = [key for key, value in vars(module).items() if isinstance(value, Agent)]
            hint = f"Try --agent {source}:{agents[0]}." if agents else "Name an Agent, or a function that returns one."
            raise UsageError(f"{source} has no {name!r}. {hint}")
        found = getattr(module, name)
        agent = found() if callable(found) else found
    if not isinstance(agent, Agent):
        raise UsageError(f"{config.agent} is a {type(agent).__name__}. Name an Agent, or a function that returns one.")
    refuse_leftover_models(agent, config.agent)
    return agent


def _import(source: str, folder: str | None) -> ModuleType:
    if source.endswith(".py"):
        file = Path(folder or "", os.path.expanduser(source))
        if not file.is_absolute():
            raise UsageError("SIGNOFF_AGENT takes an installed module or an absolute path. Or use --agent.")
        if not file.is_file():
            raise UsageError(f"There is no file {file}. Check the agent's path.")
        source, folder = file.stem, str(file.parent)
    if folder and folder not in sys.path:
        sys.path.insert(0, folder)
    top = source.partition(".")[0]
    if folder and top in sys.modules and (own := Path(folder, f"{top}.py")).exists():
        loaded = getattr(sys.modules[top], "__file__", None)
        if not (loaded and own.samefile(loaded)):
            raise UsageError(f"Another module is already called {top}. Rename {own}.")
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if error.name not in (source, top):
            raise
        where = f"in {folder}, or installed" if folder else "installed"
        raise UsageError(f"There is no module {source} {where}. Pass --agent FILE.py or MODULE:NAME.") from None


@contextlib.contextmanager
def _failures_named(agent: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
        where = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
        raise UsageError(f"Cannot load the agent {agent}. {type(error).__name__}: {error}{where}") from error
