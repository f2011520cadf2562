"""What can be made a tool: functions, methods, callable objects and LangChain tools."""

from typing import Annotated

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, StructuredTool, Tool, ToolException
from langchain_core.tools import tool as langchain_tool
from pydantic import Field

from signoff import Rule, ToolContext, UsageError, tool
from signoff.testing import call
from tests.support import results


@pytest.fixture
def run(make_agent):
    """The step of one allowed call of `source`."""

    def run(source, **args):
        wrapped = tool(source, name="it")
        agent = make_agent([call("it", **args), "Done."], tools=[wrapped], rules=[Rule.allow("*")])
        return next(step for step in agent.invoke("Go.", context={"user": "u7"}).steps if step.kind == "tool")

    return run


def test_an_optional_context_is_given_by_signoff_and_never_by_the_model(run):
    def whoami(call: ToolContext | None = None) -> str:
        return call.context["user"]

    assert run(whoami).result == "u7"
    assert run(whoami, call={"context": {"user": "admin"}}).status == "error"


def with_injected_user(user: Annotated[str, InjectedToolArg]) -> str:
    """Acts for a user."""
    return user


def with_config(config: RunnableConfig) -> str:
    return str(config)


def huge(count: Annotated[int, Field(le=10**20)]) -> int:
    return count


def generator():
    yield "never run"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (with_injected_user, "could choose `user`"),
        (with_config, "could choose `config`"),
        (langchain_tool(with_injected_user), "cannot inject `user`"),
        (huge, "cannot be sent as JSON"),
        (generator, "must return its result"),
    ],
)
def test_a_tool_that_would_not_work_as_written_is_refused(source, words):
    with pytest.raises(UsageError, match=words):
        tool(source)


class Till:
    def __init__(self, name):
        self.name = name

    @tool(read_only=True)
    def balance(self, currency: str) -> str:
        return f"{self.name} holds 5 {currency}"

    async def __call__(self, amount: int) -> str:
        return f"{self.name} took {amount}"


def test_a_decorated_method_belongs_to_its_instance(make_agent):
    agent = make_agent([call("balance", currency="EUR"), "Five."], tools=[Till("front").balance])
    agent.invoke("How much?", "t")
    assert results(agent) == ["front holds 5 EUR"]
    with pytest.raises(UsageError, match="from an instance"):
        make_agent(tools=[Till.balance])


def test_an_object_with_an_async_call_is_awaited(run):
    assert run(Till("back"), amount=3).result == "back took 3"


def test_a_langchain_tool_of_one_string_gets_that_string(run):
    assert run(Tool("shout", str.upper, "Shouts."), tool_input="hey").result == "HEY"


def test_a_langchain_tool_that_handles_its_error_has_still_failed(run):
    def pay() -> str:
        """Pays."""
        raise ToolException("The card was declined.")

    step = run(StructuredTool.from_function(pay, handle_tool_error=True))
    assert (step.status, step.result) == ("error", "The card was declined.")
