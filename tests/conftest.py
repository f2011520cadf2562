import os

import pytest

from signoff import Agent, tool
from signoff.testing import ScriptedModel

POSTGRES = os.environ.get("SIGNOFF_TEST_POSTGRES")
"""A server's URL. With it, the whole suite runs on PostgreSQL."""


def pytest_collection_modifyitems(config, items):
    if POSTGRES:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("sqlite_only")])
        items[:] = [item for item in items if not item.get_closest_marker("sqlite_only")]


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test reads the developer's keys or configuration, or sends a trace."""
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE", "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.delenv(name, raising=False)
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home" / name.lower()))


@pytest.fixture
def db(tmp_path):
    if not POSTGRES:
        yield str(tmp_path / "test.db")
        return
    from tests.postgres_support import fresh_schema

    with fresh_schema(POSTGRES) as url:
        yield url


@pytest.fixture
def sent():
    """The effects that really happened."""
    return []


@pytest.fixture
def send(sent):
    @tool
    def send(to: str, amount: float = 1) -> str:
        """Sends money."""
        sent.append((to, amount))
        return f"sent {amount:g} to {to}"

    return send


@pytest.fixture
def make_agent(db, send):
    """`make_agent(replies, ...)` is an agent on a scripted model, with the tools `look` and `send` by default."""
    agents = []

    @tool(read_only=True)
    def look(query: str) -> str:
        """Looks something up."""
        return f"found {query}"

    def make(model=(), **options):
        script = {key: options.pop(key) for key in ("routing", "plan", "check", "summary", "output") if key in options}
        if isinstance(model, list | tuple) or type(model).__name__ == "function":
            model = ScriptedModel(model, **script)
        agents.append(Agent(model, **{"tools": [look, send], "db": db, **options}))
        return agents[-1]

    yield make
    for agent in agents:
        agent.close()
