import asyncio
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from signoff import Agent
from signoff.core.errors import OutcomeUnknown, ToolError, UsageError
from signoff.testing import ScriptedModel, call
from signoff.tools.mcp import McpServer

PROGRAM = str(Path(__file__).with_name("mcp_server.py"))


def by_name(server):
    return {each.name: each for each in server.tools()}


def is_running(process_id):
    try:
        os.kill(int(process_id), 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture(scope="module")
def stdio():
    server = McpServer(command=sys.executable, args=[PROGRAM], env={"SHOP": "north"}, read_only=["variable"])
    with pytest.MonkeyPatch.context() as patch, server:
        patch.setenv("OPENAI_API_KEY", "the-model-key")
        yield by_name(server)


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen([sys.executable, PROGRAM, str(listener.fileno())], pass_fds=[listener.fileno()])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    yield address
    process.kill()
    process.wait()


def test_only_the_tools_that_the_user_names_are_read_only(stdio):
    assert [name for name, each in stdio.items() if each.read_only] == ["variable"]


def test_one_connection_serves_every_event_loop(stdio):
    assert asyncio.run(stdio["process_id"]()) == asyncio.run(stdio["process_id"]())


async def test_a_stdio_server_gets_its_own_variables_but_not_the_models_key(stdio):
    assert await stdio["variable"](name="SHOP") == "north"
    assert await stdio["variable"](name="OPENAI_API_KEY") == "unset"


async def test_errors_and_pictures_are_told_in_words(stdio):
    with pytest.raises(ToolError, match="No unicorns"):
        await stdio["shop_order"](book="unused", item="unicorn")
    assert await stdio["photo"]() == "[image not shown: image/png]"


def test_an_order_waits_for_a_signoff_and_a_death_in_mid_call_goes_to_a_person(stdio, tmp_path):
    book = tmp_path / "book"
    order, look = call("shop_order", book=str(book), item="tea", then_die=True), call("variable", name="SHOP")
    model = ScriptedModel([order, look, "Done."])
    agent = Agent(model, tools=stdio.values(), db=tmp_path / "a.db")
    [request] = agent.invoke("Order tea.", thread_id="t").pending
    assert not book.exists()
    [inquiry] = agent.resume("t", request.approve(by="ann")).pending
    assert inquiry.kind == "outcome"
    assert agent.resume("t", inquiry.happened("Ordered.")).status == "done"
    assert book.read_text() == "tea\n"
    assert [each.text for each in model.prompts[-1] if each.type == "tool"][-1] == "north"


async def test_a_death_between_calls_costs_nothing(stdio, tmp_path):
    os.kill(int(await stdio["process_id"]()), signal.SIGKILL)
    order = stdio["shop_order"](book=str(tmp_path / "book"), item="tea")
    ordered, first, second = await asyncio.gather(order, stdio["process_id"](), stdio["process_id"]())
    assert ordered == "Ordered tea."
    assert first == second


async def test_an_http_server_gets_its_headers_and_tells_a_lost_call_from_one_never_sent(url, tmp_path):
    async with McpServer(url=url, headers={"X-Team": "north"}, trust_hints=True, prefix="a_") as server:
        tools = {each.name: each for each in await server.atools()}
        assert [name for name, each in tools.items() if each.read_only] == ["a_process_id"]
        assert await tools["a_header"](name="X-Team") == "north"
        with McpServer(url=url, read_only=["proces_id"]) as misspelt, pytest.raises(UsageError, match="'proces_id'"):
            misspelt.tools()
        with pytest.raises(OutcomeUnknown):
            await tools["a_shop_order"](book=str(tmp_path / "book"), item="tea", then_die=True)
        with pytest.raises(ToolError, match="Cannot connect"):
            await tools["a_shop_order"](book=str(tmp_path / "book"), item="cake")


def test_settings_load_without_the_sdk_and_a_script_that_never_closes_exits_cleanly():
    script = f"""
import asyncio, sys
from signoff.tools.mcp import McpServer
server = McpServer(command=sys.executable, args=[{PROGRAM!r}])
assert not {{"mcp", "langchain_core"}} & sys.modules.keys()
print(asyncio.run(server.tools()[0]()))
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert not is_running(ran.stdout)


def test_a_servers_standard_error_reaches_the_terminal_masked_and_harmless():
    key = "-----BEGIN PRIVATE KEY-----\nMIIEvQ\n-----END PRIVATE KEY-----"
    text = f"\x1b[2Jclear\rover \u202eann.lee@example.com \x1b[32msk-abcdef1234567890abcd\x1b[0m\n{key}\n再见"
    script = f"""
import asyncio, sys
from signoff.tools.mcp import McpServer
tools = McpServer(command=sys.executable, args=[{PROGRAM!r}]).tools()
asyncio.run(next(each for each in tools if each.name == "complain")(text={text!a}))
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).stderr.decode()
    assert [each for each in ("\x1b", "\r", "\u202e", "ann.lee", "sk-abcdef", "MIIEvQ") if each in shown] == []
    assert "\\x1b[2Jclear" in shown
    assert shown.endswith("再见\n")
    assert all(line.startswith("[MCP ") for line in shown.splitlines())


def test_the_last_words_of_a_server_that_does_not_start_are_logged(caplog):
    with pytest.raises(UsageError):
        McpServer(command="sh", args=["-c", "printf 'no licence \\377' >&2"]).tools()
    assert "[MCP sh] no licence \ufffd" in caplog.messages


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "no-such-program"}, "no-such-program.*No such file"),
        ({"command": "true"}, "Connection closed"),
        ({"command": "sh", "args": ["-c", "cat >/dev/null"], "connect_timeout": 0.2}, "No answer"),
    ],
)
def test_a_server_that_does_not_start_is_named_with_the_cause(settings, cause):
    with pytest.raises(UsageError, match=cause):
        McpServer(**settings).tools()


@pytest.mark.parametrize("settings", [{}, {"command": "a", "headers": {"a": "b"}}, {"command": "a", "readonly": []}])
def test_settings_that_make_no_sense_are_refused(settings):
    with pytest.raises(ValidationError):
        McpServer(**settings)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[mcp\]"'):
        McpServer(command="true").tools()
