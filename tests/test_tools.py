"""Schemas, results, and effects whose outcome is unknown."""

import asyncio
import errno
import threading
from datetime import date
from typing import Literal

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel

from signoff import InvalidDecision, OutcomeUnknown, Rule, ThreadWaiting, ToolContext, ToolError, UsageError, tool
from signoff.testing import call
from tests.support import assert_valid, prompts, results

ALLOW = [Rule.allow("*")]


class Item(BaseModel):
    size: Literal["small", "large"]


def test_a_schema_comes_from_type_hints_and_the_docstring():
    @tool
    def order(items: list[Item], call: ToolContext, note: str = "") -> None:
        """Places an order.

        Args:
            items: What to make.
        """

    function = order.schema["function"]
    assert (function["name"], function["description"]) == ("order", "Places an order.")
    assert list(function["parameters"]["properties"]) == ["items", "note"]
    assert function["parameters"]["properties"]["items"]["description"] == "What to make."
    assert function["parameters"]["required"] == ["items"]


def test_the_function_gets_python_values_and_the_approver_their_json(make_agent, sent):
    def book(day: date, item: Item, seats: int) -> None:
        sent.append((day, item, seats))

    agent = make_agent([call("book", day="2027-01-02", item={"size": "small"}, seats="2"), "Booked."], tools=[book])
    (request,) = agent.invoke("Book.", "t").pending
    agent.resume("t", request.approve())
    assert request.args == {"day": "2027-01-02", "item": {"size": "small"}, "seats": 2}
    assert sent == [(date(2027, 1, 2), Item(size="small"), 2)]


@pytest.mark.parametrize(
    ("proposal", "words"),
    [
        (call("nope"), "There is no tool 'nope'. The tools are: look, send"),
        (call("send"), "to: Field required"),
        (call("send", to="a", amount="lots"), "amount: Input should be a valid number"),
        (call("send", to="a", amount="NaN"), "amount: Input should be a finite number"),
        (call("send", to="a", cc="b"), "cc: Extra inputs are not permitted"),
    ],
)
def test_a_bad_call_is_an_error_result_and_nobody_is_asked(make_agent, proposal, words):
    agent = make_agent([proposal, "Sorry."])
    assert agent.invoke("Go.", "t").status == "done"
    assert words in results(agent)[0] and agent.requests("t") == []


def test_langchain_tools_need_a_sign_off_unless_wrapped_as_read_only(make_agent):
    @langchain_tool
    def double(n: int) -> int:
        """Doubles."""
        return n * 2

    async def echo(**args):
        return args

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    by_schema = StructuredTool(name="echo", description="Echoes.", args_schema=schema, coroutine=echo)
    replies = [[call("double", n=2), call("echo", n="x")], call("echo", n=1), "Done."]
    agent = make_agent(replies, tools=[tool(double, read_only=True), by_schema])
    agent.resume("t", agent.invoke("Go.", "t").pending[0].approve())
    assert results(agent) == ["4", "Not run. Invalid arguments. n: 'x' is not of type 'integer'", '{"n": 1}']


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tool(lambda x: x), "give it a name="),
        (lambda: tool(lambda *args: 1, name="f"), "by name"),
        (lambda: tool(readonly=True), "no option 'readonly'"),
        (lambda: tool("search"), "a function or a LangChain tool"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_when_it_is_made(make, words):
    with pytest.raises(UsageError, match=words):
        make()


def test_two_tools_cannot_share_a_name(make_agent, send):
    with pytest.raises(UsageError, match="Two tools are called send"):
        make_agent(tools=[send, tool(lambda: 1, name="send")])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("", ""),
        (" 咖啡\r\n\x00", " 咖啡\r\n\x00"),
        ("\ud800", "?"),
        (None, "(no result)"),
        (b"caf\xc3\xa9\xff", "café\ufffd"),
        (Item(size="small"), '{"size":"small"}'),
        ({"on": date(2027, 1, 2)}, '{"on":"2027-01-02"}'),
        (ValueError("no stock"), "ValueError: no stock"),
        (ToolError("Try the large one."), "Try the large one."),
        (SystemExit(2), "RuntimeError: SystemExit(2)"),
    ],
    ids=ascii,
)
@pytest.mark.parametrize("read_only", [True, False])
def test_whatever_a_tool_returns_or_raises_reaches_the_model_as_text(make_agent, value, text, read_only):
    @tool(read_only=read_only)
    def give():
        if isinstance(value, BaseException):
            raise value
        return value

    agent = make_agent([call("give"), "Done."], tools=[give], rules=ALLOW)
    assert agent.invoke("Go.", "t").status == "done"
    assert [prompts(agent)[-1][-1].text] == results(agent) == [text]


def test_a_huge_result_is_stored_aside_and_can_be_paged_through(make_agent):
    @tool(read_only=True)
    def dump() -> str:
        return "".join(f"line {number}\n" for number in range(20_000)).ljust(50_000_000, ".")

    def reply(messages):
        last = messages[-1]
        if last.type != "tool":
            return call("dump")
        return call("read_result", result_id=last.text.split('"')[-2], page=2) if last.name == "dump" else "Read."

    agent = make_agent(reply, tools=[dump])
    agent.invoke("Go.", "t")
    first, second = (text.rpartition("\n[Page")[0] for text in results(agent))
    assert len(first) < 30_000 and first + second == dump()[: len(first + second)]


def test_reads_run_together_and_a_read_after_a_write_sees_it(make_agent):
    both, file = threading.Barrier(2, timeout=10), ["old"]

    @tool(read_only=True)
    def read(together: bool) -> str:
        if together:
            both.wait()
        return file[0]

    def write(text: str) -> None:
        file[0] = text

    batch = [
        call("read", together=True),
        call("read", together=True),
        call("write", text="new"),
        call("read", together=False),
    ]
    agent = make_agent([batch, "Done."], tools=[read, write])
    agent.resume("t", agent.invoke("Go.", "t").pending[0].approve())
    assert results(agent) == ["old", "old", "(no result)", "new"]


def test_providers_call_ids_do_not_matter(make_agent, sent):
    def reply(*ids):
        return AIMessage(
            "",
            tool_calls=[{"name": "send", "args": {"to": f"{len(ids)}{n}"}, "id": each} for n, each in enumerate(ids)],
        )

    agent = make_agent([reply("1", "1", "", None), reply("1"), "Done."], rules=ALLOW)
    agent.invoke("Go.", "t")
    assert len(set(sent)) == 5
    assert_valid(agent.history("t"))


@pytest.mark.parametrize("is_async", [True, False])
def test_a_read_that_hangs_times_out(make_agent, is_async):
    never = threading.Event()

    async def hang_async():
        await asyncio.Event().wait()

    hang = tool(hang_async if is_async else lambda: never.wait(), name="hang", read_only=True, timeout=0.05)
    agent = make_agent([call("hang"), "Gave up."], tools=[hang])
    assert agent.invoke("Go.", "t").status == "done"
    assert results(agent) == ["hang gave no result within 0.05 seconds."]
    never.set()


def flaky(sent, error=ConnectionResetError, **options):
    """An effect whose first attempt happens, and then loses its answer."""

    @tool(**options)
    def pay(call: ToolContext) -> str:
        sent.append(call.idempotency_key)
        if len(sent) == 1:
            raise error()
        return "paid"

    return pay


@pytest.mark.parametrize("error", [ConnectionResetError, TimeoutError, OutcomeUnknown])
def test_a_lost_connection_is_put_to_a_person_and_a_bare_approval_cannot_answer(make_agent, sent, error):
    agent = make_agent([call("pay")], tools=[flaky(sent, error)])
    (inquiry,) = agent.resume("t", agent.invoke("Pay.", "t").pending[0].approve()).pending
    assert (inquiry.kind, inquiry.tool) == ("outcome", "pay")
    with pytest.raises(InvalidDecision, match="happened, not_happened, retry"):
        inquiry.approve()
    assert agent.resume("t").pending == [inquiry] and len(sent) == 1


@pytest.mark.parametrize(
    ("answer", "attempts", "words"),
    [
        (lambda inquiry: inquiry.happened("receipt 9"), 1, "receipt 9"),
        (lambda inquiry: inquiry.not_happened(), 1, "had no effect"),
        (lambda inquiry: inquiry.retry(), 2, "paid"),
    ],
)
def test_a_person_settles_an_unknown_outcome(make_agent, sent, answer, attempts, words):
    agent = make_agent([call("pay"), "Done."], tools=[flaky(sent)], rules=ALLOW)
    assert agent.resume("t", answer(agent.invoke("Pay.", "t").pending[0])).status == "done"
    assert len(sent) == attempts and words in results(agent)[0]


def test_an_idempotent_tool_runs_again_with_the_same_key(make_agent, sent):
    agent = make_agent([call("pay"), "Done."], tools=[flaky(sent, idempotent=True)])
    agent.resume("t", agent.invoke("Pay.", "t").pending[0].approve())
    assert (len(sent), len(set(sent)), results(agent)) == (2, 1, ["paid"])


@pytest.mark.parametrize(("found", "attempts", "text"), [("receipt 9", 1, "receipt 9"), (None, 2, "paid")])
def test_a_lookup_says_whether_it_happened(make_agent, sent, found, attempts, text):
    agent = make_agent([call("pay"), "Done."], tools=[flaky(sent, lookup=lambda call: found)], rules=ALLOW)
    agent.invoke("Pay.", "t")
    assert (len(sent), results(agent)) == (attempts, [text])


def test_a_lookup_that_fails_is_put_to_a_person(make_agent, sent):
    agent = make_agent([call("pay")], tools=[flaky(sent, lookup=lambda call: 1 / 0)], rules=ALLOW)
    (inquiry,) = agent.invoke("Pay.", "t").pending
    assert inquiry.kind == "outcome" and "ZeroDivisionError" in inquiry.reason and len(sent) == 1


def test_an_effect_is_not_retried_while_it_still_runs_and_its_late_result_counts(make_agent, sent):
    go_on = threading.Event()

    @tool(timeout=0.05, idempotent=True)
    def pay() -> str:
        sent.append(1)
        go_on.wait(20)
        return "paid late"

    agent = make_agent([call("pay"), "Done."], tools=[pay], rules=ALLOW)
    (inquiry,) = agent.invoke("Pay.", "t").pending
    (again,) = agent.resume("t", inquiry.retry()).pending
    assert "still running" in again.reason
    go_on.set()
    agent.resume("t", again.retry())
    assert (sent, results(agent)) == ([1], ["paid late"])


def test_a_new_message_after_an_unknown_outcome_is_told_the_truth(make_agent, sent):
    agent = make_agent([call("pay"), call("pay")], tools=[flaky(sent)])
    agent.resume("t", agent.invoke("Pay.", "t").pending[0].approve())
    (request,) = agent.invoke("Try again.", "t", supersede=True).pending
    assert "unknown" in results(agent)[0] and "may already have been performed" in request.reason


@pytest.mark.parametrize(("found", "words"), [("receipt 9", "receipt 9"), (None, "is unknown")])
def test_a_new_message_after_a_cancel_looks_the_edited_effect_up_and_runs_nothing(make_agent, sent, found, words):
    @tool(lookup=lambda call: found)
    async def pay(to: str) -> None:
        sent.append(to)
        run.abort()
        await asyncio.Event().wait()

    agent = make_agent([call("pay", to="a"), "So."], tools=[pay])
    run = agent.stream_resume("t", agent.invoke("Pay.", "t").pending[0].edit({"to": "b"}))
    assert run.result.stop_reason == "cancelled"
    agent.invoke("What happened?", "t")
    assert sent == ["b"] and words in results(agent)[0]
    assert prompts(agent)[-1][1].tool_calls[0]["args"] == {"to": "b"}


@pytest.mark.parametrize(
    "error",
    [
        lambda: OSError(errno.EHOSTUNREACH, "No route to host"),
        lambda: RuntimeError("server closed the connection unexpectedly"),
        lambda: ExceptionGroup("both failed", [ValueError(), TimeoutError()]),
    ],
)
def test_a_lost_answer_is_recognised_whatever_its_class(make_agent, sent, error):
    agent = make_agent([call("pay")], tools=[flaky(sent, error)], rules=ALLOW)
    assert [each.kind for each in agent.invoke("Pay.", "t").pending] == ["outcome"]


@pytest.mark.parametrize("found", ["", [], 0])
def test_an_empty_lookup_is_taken_for_neither_yes_nor_no(make_agent, sent, found):
    agent = make_agent([call("pay")], tools=[flaky(sent, lookup=lambda call: found)], rules=ALLOW)
    (inquiry,) = agent.invoke("Pay.", "t").pending
    assert "neither a result nor None" in inquiry.reason and len(sent) == 1


def test_a_new_message_does_not_drop_a_retry_that_was_recorded(make_agent, sent):
    agent = make_agent([call("pay"), "Done."], tools=[flaky(sent)], rules=ALLOW)
    agent.decide(agent.invoke("Pay.", "t").pending[0].retry())
    with pytest.raises(ThreadWaiting, match="yet to act"):
        agent.invoke("Hello?", "t")
    assert agent.resume("t").status == "done" and len(sent) == 2
