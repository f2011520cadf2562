"""Signoff with an audit log, and with personal data masked in the arguments of every tool."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.speed.contenders import signoff
from benchmarks.speed.trial import Setup, Turn, expect
from signoff.middleware import Audit, Redact


@asynccontextmanager
async def open_agent(setup: Setup) -> AsyncIterator[Turn]:
    log = setup.db.with_name("audit.jsonl")
    async with signoff.open_agent(setup, [Audit(log), Redact()]) as turn:
        yield turn
    expect("the audit log has entries", log.stat().st_size > 0, True)
