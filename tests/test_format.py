"""Every release opens and resumes the databases that earlier releases wrote."""

import shutil
from pathlib import Path

import pytest

from signoff.storage.schema import FORMAT_VERSION
from signoff.testing import call
from tests.support import assert_valid, config, results

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format {}".format)
def db(request, tmp_path):
    """A copy of what `fixtures/make_format.py` wrote."""
    return shutil.copy(Path(__file__).parent / "fixtures" / f"format-{request.param}.db", tmp_path)


def test_the_threads_and_requests_can_be_read(make_agent):
    agent = make_agent()
    assert {each.id: (each.status, each.stop_reason) for each in agent.threads()} == {
        "finished": ("done", None),
        "waiting": ("waiting", None),
        "crashed": ("stopped", "unfinished"),
    }
    assert [(each.thread_id, each.args) for each in agent.pending(context={"tenant": "acme"})] == [
        ("waiting", {"to": "bo"})
    ]
    assert agent.requests("finished")[0].decision.by == "ann"


def test_a_finished_thread_keeps_its_result_and_remembers_its_effect(make_agent, sent):
    agent = make_agent([call("send", to="al", amount=5)])
    result = agent.resume("finished")
    assert (result.output, result.plan, result.usage.calls) == ("Sent 5 to al.", ["Send it."], 4)
    assert "already performed" in agent.invoke("Again.", "finished").pending[0].reason
    assert (results(agent, "finished"), sent) == (["sent 5 to al"], [])


def test_a_waiting_thread_runs_what_is_approved(make_agent, sent):
    agent = make_agent(["Sent."])
    assert agent.resume("waiting", agent.pending("waiting")[0].approve()).output == "Sent."
    assert (results(agent, "waiting"), sent) == (["sent 1 to bo"], [("bo", 1)])
    assert_valid(agent.history("waiting"))


def test_a_crashed_thread_asks_what_happened_and_does_not_repeat_it(make_agent, sent):
    agent = make_agent(["Sent."])
    (request,) = agent.resume("crashed").pending
    assert (request.kind, request.args) == ("outcome", {"to": "cy"})
    assert agent.resume("crashed", request.happened("it arrived")).output == "Sent."
    assert (results(agent, "crashed"), sent) == (["it arrived"], [])


def test_replaying_an_old_checkpoint_reuses_the_stored_result(make_agent, sent):
    agent = make_agent(["Sent again."])
    before_the_call = [each for each in agent.graph.get_state_history(config("finished")) if "run_tools" in each.next]
    messages = agent.graph.invoke(None, before_the_call[-1].config)["messages"]
    assert ([each.text for each in messages[-2:]], sent) == (["sent 5 to al", "Sent again."], [])
