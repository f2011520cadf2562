"""Waits for a person. It does nothing else, because a resumed node runs again from its top.

Answers never arrive through `interrupt()`, which matches them by position. They are bound to their requests and
written to the ledger before the graph runs, and the node that asked reads them there.
"""

from langgraph.types import interrupt

from signoff.core.cards import make_card
from signoff.middleware.contexts import StepContext


async def approve(step: StepContext) -> None:
    session, waiting = step.session, step.turn.get("waiting", [])
    requests = await session.journal.database.aread(lambda ledger: ledger.requests.find(waiting))
    if requests and all(request.is_open for request in requests):
        session.asked = requests
        interrupt(make_card(requests, session.notice))
    if overdue := [request for request in requests if request.is_overdue]:
        await session.journal.write(lambda ledger: ledger.requests.close(overdue))
    step.turn["waiting"] = []
