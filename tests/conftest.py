import pytest

from signoff import Agent, tool
from signoff.testing import ScriptedModel


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test reads the developer's keys or configuration, or sends a trace."""
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE", "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.delenv(name, raising=False)
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home" / name.lower()))


@pytest.fixture
def db(tmp_path):
    return str(tmp_path / "test.db")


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
