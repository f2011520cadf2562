"""Stores an oversized result aside. The model gets its first page, and a tool that turns the pages."""

from signoff.core.errors import ToolError
from signoff.core.limits import MAX_RESULT_CHARS
from signoff.core.text import clip, estimate_tokens
from signoff.middleware.session import current_session
from signoff.nodes.calls.call import Call
from signoff.tools.tool import tool

MAX_PAGE_TOKENS = 8000
MIN_PAGE_TOKENS = 200


@tool(read_only=True)
async def read_result(result_id: str, page: int) -> str:
    """Reads a further page of a tool result that was too long to show at once."""
    session = current_session.get()
    assert session
    journal = session.journal
    if result_id.isalnum() and 0 < page < 2**31:
        text = await journal.database.aread(lambda ledger: ledger.turns.page(journal.root_id, result_id, page))
        if text is not None:
            return text
    raise ToolError(f"There is no page {page} of a result {result_id!r}.")


async def fit(call: Call, text: str) -> str:
    tokens = estimate_tokens(text)
    if tokens <= MIN_PAGE_TOKENS or call.tool is read_result:
        return text
    window = await call.step.settings.window(call.step.settings.model)
    page_tokens = max(min(window // 6, MAX_PAGE_TOKENS), MIN_PAGE_TOKENS) if window else MAX_PAGE_TOKENS
    if tokens <= page_tokens:
        return text
    size = len(text) * page_tokens // tokens
    text = clip(text, MAX_RESULT_CHARS + 100)  # a layer may have made it longer than a tool can
    starts = range(0, len(text), size)
    pages = [
        text[start : start + size] + _footer(call.key, number, len(starts)) for number, start in enumerate(starts, 1)
    ]
    journal = call.session.journal
    journal.defer(lambda ledger: ledger.turns.save_pages(journal.root_id, call.key, pages))
    return pages[0]


def _footer(result_id: str, number: int, count: int) -> str:
    more = f' Next: read_result(result_id="{result_id}", page={number + 1})' if number < count else ""
    return f"\n[Page {number} of {count}.{more}]"
