"""Runs the command line in this process, in a folder of its own, against the loopback model server.

PYTEST_DONT_REWRITE
"""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from signoff.cli import main
from tests.model_server import ModelServer

OWN = ("--agent", "own.py")
OWN_AGENT = '''
from signoff import Agent, Budget, OutcomeUnknown, tool

@tool
def pay(to: str, amount: float = 1) -> str:
    """Pays."""
    print("a tool's own output")
    with open("paid.log", "a") as log:
        log.write(f"{to} {amount:g}\\n")
    if to == "flaky":
        raise OutcomeUnknown("The line went dead.")
    return f"paid {to}"

agent = Agent("own-model", tools=[pay], system_prompt="Own prompt.", db="own.db", budget=Budget(max_tokens=900_000))
'''
FAMILY = f"""{OWN_AGENT}
agent = agent.replace(tools=[pay, agent.replace(name="clerk").as_tool()])
"""
"""An agent and its sub-agent, each with a tool called `pay`."""


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def ids(self):
        """Of the requests that wait."""
        return [each["id"] for each in self.json["pending"]]

    @property
    def error(self):
        """The one line that an error gets."""
        (line,) = self.err.splitlines()
        return line


def paid(folder="."):
    log = Path(folder, "paid.log")
    return log.read_text().splitlines() if log.exists() else []


def printed_command(ended, verb):
    line = next(line for line in (ended.out + ended.err).splitlines() if f"signoff {verb} " in line)
    return shlex.split(line[line.rindex(f"signoff {verb} ") :])[1:]


def process(*argv, **options):
    """The command in a process of its own, for what depends on real streams."""
    ended = subprocess.run([sys.executable, "-m", "signoff", *argv], capture_output=True, **options)
    return Ended(ended.returncode, ended.stdout.decode(), ended.stderr.decode())


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def configure(text):
    """Writes the user's own configuration."""
    return write(Path(os.environ["XDG_CONFIG_HOME"], "signoff", "signoff.toml"), text)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("SIGNOFF_")] + ["FORCE_COLOR", "COLUMNS"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    yield folder
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def model_server(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server
    assert not server.rejected


@pytest.fixture
def cli(folder, capsys):
    def run(*argv):
        return Ended(main([str(each) for each in argv]), *capsys.readouterr())

    return run


@pytest.fixture
def own(folder):
    write("own.py", OWN_AGENT)
