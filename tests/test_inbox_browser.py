"""The inbox's page, in real Chromium."""

import contextlib
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from signoff import OutcomeUnknown, tool
from signoff.testing import call, routing
from signoff.tools.workspace import Workspace
from tests.support import results
from tests.test_inbox_support import TOKENS, eventually, serving

pytestmark = pytest.mark.browser

ONE = [call("send", to="shop", amount=5), "Sent."]
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>[a](b)\u202egpj.exe\x1b[2J'
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """`visit(agent)` opens a signed-in page. No page may raise, break its CSP or call any other address."""
    inboxes, faults = {}, []

    def visit(agent, by="finance", thread="", **options):
        if agent not in inboxes:
            inboxes[agent] = stack.enter_context(serving(agent))
        url = inboxes[agent].url
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: re.search("Security Policy|Trusted", line.text) and faults.append(line.text))
        page.on("request", lambda sent: re.fullmatch(rf"{url}/[a-z/.]*(#.*)?", sent.url) or faults.append(sent.url))
        page.goto(f"{url}/#token={TOKENS.get(by, by)}&thread={thread}")
        return page

    with contextlib.ExitStack() as stack:
        yield visit
    assert not faults


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_state(page, state):
    expect(page.locator("#state")).to_have_text(state)


def test_a_diff_is_read_and_approved(make_agent, visit, tmp_path):
    (tmp_path / "w").mkdir()
    (menu := tmp_path / "w" / "menu.md").write_text("Tea 2\nLatte 3\n")
    replies = [call("write_file", path="menu.md", content="Tea 2\nLatte 4\n"), "Updated."]
    agent = make_agent(replies, tools=Workspace(menu.parent).tools)
    page = visit(agent)
    expect(page.get_by_text("Nothing is waiting.")).to_be_visible()
    assert "token" not in page.url

    agent.invoke("Raise the latte.", "t")
    expect(page.locator(".preview .removed")).to_have_text("-Latte 3")
    expect(page.locator(".preview .added")).to_have_text("+Latte 4")
    expect(page).to_have_title("(1) Signoff")
    button(page, "Approve").click()
    expect(page.locator(".result")).to_contain_text("Updated.")
    expect(page.locator("#timeline")).to_contain_text("Approved by finance")
    assert menu.read_text() == "Tea 2\nLatte 4\n"


def test_two_tabs_decide_one_request_and_the_second_is_told(make_agent, visit, sent):
    agent = make_agent(ONE)
    agent.invoke("Pay.", "t")
    first, second = visit(agent), visit(agent, "support")
    button(second, "Reject").click()
    held = []
    with second.expect_request("**/api/thread"):  # this tab hears nothing of what the other does
        second.route("**/api/thread", lambda route: held.append(route))
    button(first, "Approve").click()
    expect_state(first, "Done")

    button(second, "Reject").click()
    expect(second.get_by_text("Your answer came too late")).to_be_visible()
    second.unroute("**/api/thread")
    expect(second.locator(".verdict")).to_have_text("Approved by finance")
    assert sent == [("shop", 5)]


def test_an_edit_keeps_long_numbers_and_hidden_characters_through_a_reload(make_agent, visit):
    got = []

    @tool
    def refund(order: int, ids: list[int], note: str, raw: str, urgent: bool = False) -> str:
        got.append((order, ids, note, raw, urgent))
        return "ok"

    big, raw = 9007199254740993123, "a\r\nb\u200b"
    agent = make_agent([call("refund", order=big, ids=[big + 2], note="cold", raw=raw), "Done."], tools=[refund])
    agent.invoke("Refund.", "t")
    page = visit(agent)
    expect(page.locator("dd").first).to_have_text(str(big))
    button(page, "Edit").click()
    page.get_by_label("order").fill("1,200")
    button(page, "Approve with edits").click()
    expect(page.locator(".card .error")).to_contain_text("order: write a plain number")
    page.get_by_label("order").fill(str(big + 1))
    page.get_by_label("note").fill('很冷 "late"\n')

    page.reload()
    button(page, "Edit as JSON").click()
    box = page.get_by_label("All arguments")
    box.fill(box.input_value().replace("{", '{"urgent": true,', 1))
    button(page, "Approve with edits").click()
    expect_state(page, "Done")
    assert got == [(big + 1, [big + 2], '很冷 "late"\n', raw, True)]
    assert page.evaluate("Object.keys(localStorage)") == ["signoff:token"]


def test_live_updates_move_nothing_and_keep_the_focus_and_the_typing(make_agent, visit):
    def reply(messages):
        return "Sent." if messages[-1].type == "tool" else [call("send", to=to) for to in "abc"]

    agent = make_agent(reply)
    earlier = agent.invoke("Earlier.", "earlier").pending
    requests = agent.invoke("Pay.", "t").pending
    page = visit(agent, thread="t", viewport={"width": 1280, "height": 1200})
    button(page, "Edit").nth(1).click()
    page.keyboard.type("half-")
    page.locator("#rows a").nth(1).hover()
    targets = [page.locator("#rows a").nth(1), button(page, "Approve with edits"), button(page, "Approve").last]
    places = [each.bounding_box() for each in targets]

    agent.resume("earlier", [each.reject() for each in earlier])
    agent.resume("t", requests[0].approve(by="support"))
    agent.invoke("Later.", "later")
    expect(page.locator("#rows .detail")).to_have_text(["No longer waiting", "2 requests: send", "3 requests: send"])
    expect(page.locator(".verdict").first).to_have_text("Approved by support")
    page.keyboard.type("typed")
    assert [each.bounding_box() for each in targets] == places
    assert "half-typed" in page.locator("textarea").first.input_value()

    agent.decide(requests[1].reject(by="support"))
    expect(page.locator(".verdict").nth(1)).to_have_text("Rejected by support")
    assert "half-typed" in page.locator("textarea").first.input_value() and targets[2].bounding_box() == places[2]
    page.locator("#timeline").hover()
    expect(page.locator("#rows a")).to_have_count(2)


def test_a_batch_is_approved_at_one_go_and_a_double_click_approves_no_more(make_agent, visit, sent):
    agent = make_agent([[call("send", to="a"), call("send", to="b")], call("send", to="unseen"), "Sent."])
    agent.invoke("Pay.", "t")
    page = visit(agent)
    button(page, "Approve all 2").dblclick(delay=200)
    expect(page.locator(".card")).to_have_count(3)
    expect(button(page, "Approve")).to_be_enabled()
    button(page, "Approve").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    button(page, "Respond").click()
    page.keyboard.type("Not that one.")
    button(page, "Send").click()
    expect_state(page, "Done")
    assert sent == [("a", 1), ("b", 1)] and results(agent)[2].endswith("Not that one.")


def test_the_keyboard_alone_is_enough(make_agent, visit, sent):
    make_agent(ONE).invoke("First.", "first")
    agent = make_agent([call("send", to="jkn"), "Not sent."], routing=routing(risk="high"))
    agent.invoke("Second.", "t")
    page = visit(agent)
    expect(page.locator("#thread-id")).to_have_text("first")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("j")
    expect(page.get_by_text("Start this task?")).to_be_visible()
    expect(button(page, "Approve")).to_be_enabled()
    press("n", "Tab", "Enter")
    expect(page.locator(".card.tool").get_by_role("button", name="Reject")).to_be_enabled()
    press("n", "Tab", "Tab", "Tab", "Enter", *"jkn", "Control+Enter")
    expect_state(page, "Done")
    assert sent == [] and results(agent)[0].endswith("Their reason: jkn")
    press("n")
    expect(page.locator("#thread-id")).to_have_text("first")


def test_hostile_text_stays_text_and_fits_a_phone(make_agent, visit):
    @tool(preview=lambda call: f"{HOSTILE}\n" + "W" * 3000)
    def post(text: str, extra: dict) -> str:
        return HOSTILE

    replies = [call("post", text=HOSTILE + "\n" * 300 + "tail", extra={HOSTILE: [HOSTILE]}), HOSTILE]
    agent = make_agent(replies, tools=[post], routing=routing(reason=HOSTILE, steps=[HOSTILE]))
    agent.invoke(HOSTILE + "W" * 500, "<b>a+b &#%/</b>", context={"who": HOSTILE})
    page = visit(agent, **PHONE)

    def assert_harmless():
        text = page.locator("body").text_content()
        assert "<script>" in text and "\\u202egpj.exe\\x1b[2J" in text and not {"\u202e", "\x1b"} & set(text)
        assert page.locator("#inbox :is(img, script)").count() == 0
        panes = page.locator("html, #list, #requests, #timeline")
        assert panes.evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")

    page.locator("#rows a").tap()
    expect(page.locator("dt").first).to_contain_text("301 lines")
    expect(page.locator("dd mark")).to_have_text(["\\u202e", "\\x1b"])
    assert_harmless()
    assert button(page, "Approve").bounding_box()["height"] >= 44
    button(page, "Approve").tap()
    expect_state(page, "Done")
    assert_harmless()
    button(page, "Timeline").tap()
    expect(page.locator("#turns")).to_be_visible()
    assert_harmless()
    page.get_by_role("link", name="Inbox").tap()
    expect(page.locator("#rows a")).to_be_visible()
    assert_harmless()


def test_an_unknown_outcome_offers_no_approval_and_a_retry_is_confirmed(make_agent, visit):
    attempts = []

    @tool
    def wire() -> str:
        attempts.append(1)
        if len(attempts) == 1:
            raise OutcomeUnknown
        return "wired"

    agent = make_agent([call("wire"), "Wired."], tools=[wire])
    agent.resume("t", agent.invoke("Wire.", "t").pending[0].approve())
    page = visit(agent)
    expect(page.locator(".card button")).to_have_text(["It happened", "It did not happen", "Run it again"])
    button(page, "Run it again").click()
    button(page, "It did not happen: run it again").click()
    expect_state(page, "Done")
    assert results(agent) == ["wired"]


def test_a_failure_is_tried_again_and_a_grant_is_withdrawn(make_agent, visit, sent):
    agent = make_agent([ONE[0], RuntimeError("the model is down"), "Sent."])
    agent.invoke("Pay.", "t")
    page = visit(agent)
    button(page, "Always in this thread").click()
    expect(page.locator(".result.failed")).to_contain_text("the model is down")
    button(page, "Try again").click()
    expect_state(page, "Done")
    button(page, "Always allowed").click()
    button(page, "Withdraw send").click()
    expect(button(page, "Withdraw send")).to_be_disabled()
    assert (len(sent), agent.grants("t")) == (1, [])


def test_closing_the_page_does_not_stop_the_run(make_agent, visit):
    agent = make_agent(ONE)
    agent.invoke("Pay.", "t")
    page = visit(agent)
    with page.expect_response("**/api/decide"):
        button(page, "Approve").click()
    page.close()
    eventually(lambda: agent.result("t").status == "done")


def test_a_wrong_token_shows_nothing_and_a_lost_connection_is_told(make_agent, visit):
    agent = make_agent(ONE)
    agent.invoke("Pay the shop.", "t")
    page = visit(agent, by="wrong")
    expect(page.get_by_text("That token is not valid here.")).to_be_visible()
    assert "Pay the shop." not in page.content()
    page.get_by_label("Token").fill(f" {TOKENS['support']} ")
    page.keyboard.press("Enter")
    expect(page.locator("#you")).to_have_text("support")
    expect(button(page, "Approve")).to_be_enabled()

    page.context.set_offline(True)
    button(page, "Approve").click()
    expect(page.locator(".card .error")).to_have_text("The inbox cannot be reached.")
    page.context.set_offline(False)
    expect(page.locator("#trouble")).to_be_empty()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0 and len(agent.pending()) == 1


def test_a_long_list_comes_in_pages_and_a_deleted_thread_says_so(make_agent, visit):
    make_agent([[call("send", to=str(number)) for number in range(100)]]).invoke("Many.", "many")
    agent = make_agent(ONE)
    agent.invoke("Last.", "t")
    page = visit(agent, **PHONE)
    expect(page.locator("#count")).to_have_text("101")
    button(page, "Show more").tap()
    page.get_by_role("link", name="Last.").tap()
    expect(button(page, "Approve")).to_be_visible()
    agent.delete_thread("t")
    expect(page.locator(".verdict")).to_have_text("The thread was deleted")


def test_a_sub_agent_is_named_and_always_covers_only_its_tool(make_agent, visit, send):
    clerk = make_agent([call("send", to="b"), "Paid b."], name="clerk")
    agent = make_agent([[call("clerk", task="Pay b."), call("send", to="a")]], tools=[clerk.as_tool(), send])
    agent.invoke("Pay.", "t")
    page = visit(agent)
    expect(page.locator("#rows")).to_contain_text("clerk.send")
    card = page.locator("article", has_text="Asked by the sub-agent clerk.")
    expect(card.locator("h3")).to_have_text("Run clerk.send?")
    button(card, "Always in this thread").click()
    expect(page.locator("#timeline")).to_contain_text("Asked to sign off clerk.send")
    expect(card.locator(".verdict")).to_contain_text("for the rest of the thread")
    assert [each.agent for each in agent.pending("t")] == [None]
    assert [each.tool for each in agent.grants("t")] == ["clerk.send"]
