"""`doctor` and `plugins`: what this installation can do."""

from argparse import Namespace

from rich.text import Text

from signoff.cli.agents import main_model, own_agent
from signoff.cli.binding import server_url
from signoff.cli.config import load_config
from signoff.cli.locations import user_config_file
from signoff.cli.screen import Screen, plain
from signoff.core.concurrency import run_sync
from signoff.core.masking import mask
from signoff.middleware import plugin_names
from signoff.models.doctor import Finding, examine

ESSENTIAL = ("connection", "tools", "structured output")
"""An agent works without the rest, so those do not fail the command."""


def doctor(args: Namespace, screen: Screen) -> int:
    config = load_config(args)
    with server_url(config.base_url):
        model = own_agent(config).settings.model if config.agent and not config.model else main_model(config)
    file = config.named_file or user_config_file()
    if not screen.as_json:
        screen.note(f"Configuration: {file}{'' if file.exists() else ' (there is none)'}", "dim")
        screen.note(f"Trying {model.name} with a few small requests.", "dim")
    findings = [Finding(**mask(vars(each))) for each in run_sync(examine(model))]
    if screen.as_json:
        screen.json(findings)
    for finding in findings if not screen.as_json else ():
        mark = ("✓ ", "green") if finding.ok else ("✗ ", "red") if finding.topic in ESSENTIAL else ("! ", "yellow")
        screen.say(Text.assemble(mark, plain(f"{finding.topic:<18} ", "bold"), plain(finding.detail)))
        if finding.advice:
            screen.say(f"{'':<21}{finding.advice}", "dim")
    return int(any(not each.ok and each.topic in ESSENTIAL for each in findings))


def plugins(args: Namespace, screen: Screen) -> None:
    enabled, installed = load_config(args).plugins, plugin_names()
    found = [
        {"name": name, "installed": name in installed, "enabled": name in enabled}
        for name in sorted({*installed, *enabled})
    ]
    if screen.as_json:
        screen.json(found)
    elif found:
        rows = [(str(name), *("yes" if flag else "no" for flag in flags)) for name, *flags in map(dict.values, found)]
        screen.table(("PLUGIN", "INSTALLED", "ENABLED"), rows)
    else:
        screen.note("No plugins are installed.")
