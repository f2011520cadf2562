"""Middleware and tools from installed packages. None is imported until the user names it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.metadata import entry_points

from signoff.core.errors import UsageError
from signoff.core.masking import mask_clipped
from signoff.core.text import visible
from signoff.middleware.base import Middleware
from signoff.middleware.onion import check_layers
from signoff.tools.tool import Tool

GROUP = "signoff.plugins"


@dataclass
class Plugins:
    """What to pass to `Agent`, in the order in which the plugins were named."""

    middleware: list[Middleware] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    """For each plugin that did not load, a line that names it and says why."""


def plugin_names() -> list[str]:
    """The installed plugins, read from their packages' metadata."""
    return sorted(entry_points(group=GROUP).names)


def load_plugins(names: str | Iterable[str] = ()) -> Plugins:
    """Loads the named plugins. One that fails is logged and listed in `errors`, and the others still load."""
    plugins = Plugins()
    for name in dict.fromkeys([names] if isinstance(names, str) else names):
        try:
            parts = _load(name)
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
            plugins.errors[name] = visible(mask_clipped(f"The plugin {name!r} was not loaded. {cause}", 1000))
            logging.getLogger("signoff").error("%s", plugins.errors[name])
        else:
            plugins.middleware += [part for part in parts if isinstance(part, Middleware)]
            plugins.tools += [part for part in parts if isinstance(part, Tool)]
    return plugins


def _load(name: str) -> list[Middleware | Tool]:
    found = entry_points(group=GROUP, name=name)
    if not found:
        raise UsageError(f"It is not installed. The installed plugins are: {', '.join(plugin_names()) or 'none'}.")
    if len(targets := sorted({each.value for each in found})) > 1:
        raise UsageError(f"Several packages use that name ({', '.join(targets)}). Uninstall all but one.")
    offered = found[name].load()
    if callable(offered) and not isinstance(offered, Middleware | Tool):
        offered = offered()
    parts = list(offered) if isinstance(offered, list | tuple) else [offered]
    for part in parts:
        if not isinstance(part, Middleware | Tool):
            raise UsageError(f"It must give middleware, tools or a list of them, not {type(part).__name__}.")
        check_layers(part.middleware if isinstance(part, Tool) else [part])
    return parts
