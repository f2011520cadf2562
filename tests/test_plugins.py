import subprocess
import sys

import pytest

from signoff.middleware import load_plugins, plugin_names
from signoff.testing import call
from tests.support import UV, prompts, results

FILES = {
    "pyproject.toml": """
[project]
name = "acme-plugins"
version = "1"

[project.entry-points."signoff.plugins"]
stamp = "acme_good:Stamp"
kit = "acme_good:kit"
number = "acme_good:NUMBER"
misspelt = "acme_good:Misspelt"
broken = "acme_broken:plugin"

[tool.setuptools]
py-modules = ["acme_good", "acme_broken"]
""",
    "acme_good.py": """
from signoff import tool
from signoff.middleware import Middleware, Redact

NUMBER = 7

class Stamp(Middleware):
    def on_system_prompt(self, ctx, prompt):
        return prompt + " From Acme."

class Misspelt(Middleware):
    async def on_action(self, ctx, call_next): ...

def kit():
    return [Redact(), tool(lambda text: text, name="echo", read_only=True)]
""",
    "acme_broken.py": "raise SystemExit('write to li.wei@example.com')",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Builds the package and installs it, with no network."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name, text in FILES.items():
        (source / name).write_text(text)
    options = ["--quiet", "--offline", "--no-cache", "--no-build-isolation", "--python", sys.executable]
    subprocess.run([UV, "pip", "install", *options, "--target", site, source], check=True, cwd=source)
    return site


@pytest.fixture(autouse=True)
def _installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    yield
    sys.modules.pop("acme_good", None)


def test_nothing_is_imported_or_active_until_it_is_named(make_agent):
    assert {"broken", "kit", "misspelt", "number", "stamp"} <= set(plugin_names())
    assert load_plugins().middleware == []
    assert make_agent(["Hello."]).invoke("Hi").status == "done"
    assert "acme_good" not in sys.modules


def test_named_plugins_give_their_middleware_and_tools_in_order(make_agent):
    plugins = load_plugins(["stamp", "kit", "stamp"])
    assert [layer.name for layer in plugins.middleware] == ["Stamp", "Redact"] and not plugins.errors
    agent = make_agent([call("echo", text="13812345678"), "Done."], tools=plugins.tools, middleware=plugins.middleware)
    agent.invoke("Go.", "t")
    assert results(agent) == ["138****5678"] and prompts(agent)[0][0].text.endswith("From Acme.")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("broken", "SystemExit: write to l***@example.com"),
        ("number", "not int"),
        ("misspelt", "Did you mean on_acting?"),
        ("absent", "It is not installed. The installed plugins are: "),
    ],
)
def test_a_broken_plugin_is_reported_and_the_others_load(caplog, name, cause):
    plugins = load_plugins([name, "stamp"])
    assert [layer.name for layer in plugins.middleware] == ["Stamp"]
    assert cause in plugins.errors[name] and caplog.messages.count(plugins.errors[name]) == 1
