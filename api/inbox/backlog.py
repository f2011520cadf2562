"""Finds the threads that no run is seeing to. Each read is short, because the page's own reads queue behind it."""

from collections.abc import AsyncIterator
from functools import partial

from signoff.storage.database import Database
from signoff.storage.ledger import Ledger
from signoff.storage.records import Turn

SCAN_BATCH = 50
CUT_SHORT = ("unfinished", "error", "cancelled")


def is_stalled(ledger: Ledger, thread_id: str) -> bool:
    """Whether a waiting thread has an answer, or an expiry, that no run has acted on."""
    return bool(ledger.requests.unannounced(thread_id)) or not ledger.requests.pending(thread_id, limit=1)


def left_behind(thread_id: str, ledger: Ledger) -> Turn | None:
    """The thread's turn, if it is stalled or broke off after a request."""
    turn = ledger.turns.find_current(thread_id)
    if turn and (turn.status == "waiting" or (turn.stop_reason in CUT_SHORT and ledger.requests.any_in_turn(turn.id))):
        return turn if is_stalled(ledger, thread_id) else None
    return None


async def all_left_behind(database: Database) -> AsyncIterator[Turn]:
    def batch(after: str, ledger: Ledger) -> dict[str, Turn | None]:
        return {each: left_behind(each, ledger) for each in ledger.requests.thread_ids(after, SCAN_BATCH)}

    last = ""
    while turns := await database.aread(partial(batch, last)):
        for turn in filter(None, turns.values()):
            yield turn
        *_, last = turns


class Expiries:
    """Tells of each expired request once, so that a thread that cannot go on is not tried again and again."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._told: set[str] = set()

    async def new(self) -> AsyncIterator[str]:
        """The ids of their threads."""
        overdue = await self._database.aread(lambda ledger: ledger.requests.overdue())
        self._told &= overdue.keys()
        for request_id in overdue.keys() - self._told:
            turn = await self._database.aread(partial(_current, overdue[request_id]))
            if turn and turn.stop_reason != "unfinished":  # or else the run that asked has yet to pause
                self._told.add(request_id)
                yield turn.thread_id


def _current(thread_id: str, ledger: Ledger) -> Turn | None:
    return ledger.turns.find_current(thread_id)
