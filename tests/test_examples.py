"""The examples, and the code that the README and the docs show, run as they are written."""

import re
import runpy
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from examples import refund_service
from examples.billing import Billing
from signoff.testing import call
from tests import model_server
from tests.model_server import ModelServer

ROOT = Path(__file__).parent.parent


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_first_agent_waits_and_then_orders(capsys):
    runpy.run_path(str(ROOT / "examples" / "first_agent.py"))
    assert capsys.readouterr().out.splitlines() == [
        "waiting place_order {'item': 'oat latte', 'total': 32.0}",
        "Ordered one oat latte for 32.",
        "It is on its way.",
    ]


def test_the_readmes_agent_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ModelServer([model_server.call("place_order", items="two large oat lattes", total=67), "Ordered."]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        exec(code_blocks("README.md")[0], names := {})
    assert (names["request"].tool, names["result"].status) == ("place_order", "done")


def test_a_refund_is_approved_in_a_later_http_request_and_paid_once(make_agent, monkeypatch):
    def service(replies):
        agent = make_agent(replies, tools=[refund_service.find_order, refund_service.refund])
        return TestClient(refund_service.create_app(agent))

    monkeypatch.setenv("SUPPORT_TOKEN", "s3cret")
    monkeypatch.setattr(refund_service, "REFUNDS", {})
    staff = {"Authorization": "Bearer s3cret"}
    first = service([call("refund", order_id="A-17", amount=490), call("refund", order_id="A-17", amount=49)])
    assert first.post("/customers/c-1/messages", json={"id": "1", "text": "Refund A-17."}).json()["status"] == "waiting"
    assert first.post("/customers/c-1/messages", json={"id": "2", "text": "Any update?"}).status_code == 409

    restarted = service(["Refunded 49."])
    (request,) = restarted.get("/requests", headers=staff).json()
    url, yes = f"/requests/{request['id']}", {"approve": True}
    assert restarted.post(url, json=yes, headers={"Authorization": "Bearer guess"}).status_code == 401
    assert restarted.post(url, json=yes, headers=staff).json() == {"status": "done", "answer": "Refunded 49."}
    assert restarted.post(url, json=yes, headers=staff).status_code == 409
    assert list(refund_service.REFUNDS.values()) == [49]


def test_the_billing_layer_charges_every_call_and_stops_at_no_credit(make_agent):
    billing = Billing({"acme": 10_000})
    agent = make_agent(["Hello.", "Back."], middleware=[billing])
    paid = agent.invoke("Hi.", context={"tenant": "acme"})
    assert billing.credit["acme"] == 10_000 - paid.usage.total_tokens and paid.usage.calls == 3
    assert agent.invoke("Hi.", "t", context={"tenant": "zeta"}).stop_reason == "no_credit"
    billing.credit["zeta"] = 10_000
    assert agent.resume("t").output == "Back."


def test_the_middleware_page_shows_that_billing_layer_in_fifteen_lines():
    shown = code_blocks("docs/middleware.md")[0]
    assert len([line for line in shown.splitlines() if line]) <= 15
    assert shown in (ROOT / "examples" / "billing.py").read_text()


@pytest.mark.parametrize("page", ["README.md", *sorted(f"docs/{each.name}" for each in ROOT.glob("docs/*.md"))])
def test_a_pages_imports_and_links_are_real(page):
    text = (ROOT / page).read_text()
    for statement in re.findall(r"^from signoff\S* import [\w, ]+", text, re.MULTILINE):
        exec(statement)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []
