import pytest

from signoff import Rule, UsageError, tool
from signoff.middleware import Redact, add_detector
from signoff.testing import call
from tests.support import results

PHONE, MASKED = "13812345678", "138****5678"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("请发给13812345678或li@example.com谢谢", "请发给138****5678或l***@example.com谢谢"),
        ("call (415) 555-2671 or １３８１２３４５６７８", "call 415****2671 or 138****5678"),
        ("order 20270102001 at 1798912193000 for 1234.50", "order 20270102001 at 1798912193000 for 1234.50"),
    ],
)
def test_the_approver_is_asked_once_and_sees_what_the_tool_gets(make_agent, sent, text, masked):
    agent = make_agent([call("send", to=text), "Sent."], middleware=[Redact()])
    request = agent.invoke("Send.", "t").pending[0]
    assert agent.resume("t", request.approve()).status == "done"
    assert request.args["to"] == masked and sent == [(masked, 1)]


def test_only_the_named_tools_are_masked(make_agent, sent):
    replies = [[call("look", query=PHONE), call("send", to=PHONE)], "Sent."]
    agent = make_agent(replies, middleware=[Redact("look")], rules=[Rule("allow", "send")])
    agent.invoke("Send.", "t")
    assert results(agent)[0] == f"found {MASKED}" and sent == [(PHONE, 1)]


def test_a_tools_own_redact_masks_nested_values_and_keeps_the_named_arguments(make_agent):
    received = []

    @tool(read_only=True, middleware=[Redact(keep="to")])
    def post(to: str, body: dict) -> None:
        received.append((to, body))

    make_agent([call("post", to=PHONE, body={"to": [PHONE], "n": 2}), "Done."], tools=[post]).invoke("Post.")
    assert received == [(PHONE, {"to": [MASKED], "n": 2})]


def test_an_edit_that_puts_personal_data_back_is_masked_and_shown_again(make_agent, sent):
    agent = make_agent([call("send", to="bob"), "Sent."], middleware=[Redact()])
    again = agent.resume("t", agent.invoke("Send.", "t").pending[0].edit({"to": PHONE})).pending[0]
    assert again.args["to"] == MASKED and not sent
    assert agent.resume("t", again.approve()).status == "done" and sent == [(MASKED, 1)]


def test_a_second_such_edit_is_denied(make_agent, sent):
    agent = make_agent([call("send", to="bob"), "Not sent."], middleware=[Redact()])
    result = agent.invoke("Send.", "t")
    for _ in range(2):
        result = agent.resume("t", result.pending[0].edit({"to": PHONE}))
    assert not sent and "send must not receive personal data" in results(agent)[0]


def test_a_masked_value_that_no_longer_fits_its_parameter_stops_the_call(make_agent):
    def dial(number: int) -> str:
        return "dialled"

    agent = make_agent([call("dial", number=int(PHONE)), "No."], tools=[dial], middleware=[Redact()])
    assert agent.invoke("Dial.", "t").status == "done" and results(agent)[0].startswith("Not run.")


def test_a_users_detector_applies(make_agent, request):
    request.addfinalizer(add_detector(r"EMP-\d{6}", replacement="EMP-***"))
    agent = make_agent([call("look", query="EMP-123456"), "Done."], middleware=[Redact()])
    agent.invoke("Look.", "t")
    assert results(agent) == ["found EMP-***"]


def test_a_misspelt_tool_name_is_refused(make_agent):
    with pytest.raises(UsageError, match=r"'lok', which is no tool here.*look"):
        make_agent(middleware=[Redact(["lok"])]).invoke("Hi")
