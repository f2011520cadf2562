"""Runs a tool's function once. For a side effect, the claim is on disk before it starts."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import pydantic_core

from signoff.core.concurrency import in_thread, run_sync, to_the_end
from signoff.core.errors import OutcomeUnknown, StorageError, ToolError
from signoff.core.limits import MAX_RESULT_CHARS
from signoff.core.text import clip, storable
from signoff.middleware.contexts import CallContext
from signoff.nodes.calls.call import Call
from signoff.nodes.calls.failures import failure_text, lost_contact
from signoff.storage.database import Database, Lock, release
from signoff.storage.records import Effect, Outcome

Running = asyncio.Future[Any] | Future[Any]


def attempt_lock(key: str) -> str:
    """The lock that is held for as long as the effect's function is really running."""
    return f"effect {key}"


async def attempt_read(ctx: CallContext) -> Outcome:
    running = _start(ctx.tool.signature.bind(ctx.for_tool()))
    if not await _wait(running, ctx.tool.timeout, patient=ctx.tool.delegates):
        raise ToolError(f"{ctx.tool.name} gave no result within {ctx.tool.timeout:g} seconds.")
    if running.cancelled():
        raise ToolError(f"{ctx.tool.name} cancelled itself.")
    return Outcome(text=as_text(running.result()))


async def attempt_effect(call: Call, ctx: CallContext, rule: str | None) -> Outcome:
    """Raises the tool's own error, or `OutcomeUnknown`. `call.case.effect` follows the ledger."""
    journal, earlier = call.session.journal, call.case.effect
    function = ctx.tool.signature.bind(ctx.for_tool())
    attempts = earlier.attempts + 1 if earlier else 1
    effect = Effect(
        key=call.key, thread_id=journal.root_id, tool=call.name, args=ctx.args, rule=rule, attempts=attempts
    )
    if not (lock := await journal.database.lock(attempt_lock(call.key))):
        raise StorageError(f"Another run is performing this call of {call.name}, so this run did not start it.")
    try:
        await _claim(call, effect)
    except BaseException:
        await release(lock)
        raise
    call.case.effect = effect
    running = _start(function)
    recorded = _record_when_ended(running, effect, journal.database, lock)
    try:
        in_time = await _wait(running, ctx.tool.timeout)
    finally:
        if running.done():
            call.case.effect = await to_the_end(asyncio.wrap_future(recorded))
    if not in_time:
        raise OutcomeUnknown(f"{call.name} gave no result within {ctx.tool.timeout:g} seconds.")
    if call.case.effect.outcome is None:
        cause = "it was cancelled" if running.cancelled() else failure_text(running.exception())
        raise OutcomeUnknown(f"{call.name} lost contact: {cause}")
    running.result()  # raises the tool's own error, for middleware to see
    return call.case.effect.outcome


async def _claim(call: Call, effect: Effect) -> None:
    """A run that is cancelled while it claims takes the claim back: the tool is then known never to have started."""
    journal, earlier = call.session.journal, call.case.effect
    claiming = asyncio.ensure_future(journal.write(lambda ledger: ledger.effects.claim(effect)))
    try:
        await to_the_end(claiming)
    except asyncio.CancelledError:
        if not claiming.cancelled() and not claiming.exception():
            await journal.write(lambda ledger: ledger.effects.release(effect.key, earlier))
        raise


def _record_when_ended(running: Running, effect: Effect, database: Database, lock: Lock) -> Future[Effect]:
    """Stores the outcome and frees the lock whenever the function ends, even long after its run gave up on it."""
    recorded: Future[Effect] = Future()

    def record(_: object) -> None:
        ended = effect.model_copy(update={"outcome": _outcome(running), "cut_short": running.cancelled()})

        def report(written: Future[None]) -> None:
            error = written.exception()
            lock.release().add_done_callback(
                lambda _: recorded.set_exception(error) if error else recorded.set_result(ended)
            )

        database.submit(lambda ledger: ledger.effects.update(ended), write=True).add_done_callback(report)

    running.add_done_callback(record)
    return recorded


def _outcome(ended: Running) -> Outcome | None:
    if ended.cancelled():
        return None
    if (error := ended.exception()) is None:
        return Outcome(text=as_text(ended.result()))
    return None if lost_contact(error) else Outcome(text=failure_text(error), status="error")


def _start(function: Callable[[], Any]) -> Running:
    async def call_async() -> Any:
        try:
            return await function()
        except SystemExit as error:  # it would take the event loop down with it
            raise RuntimeError(repr(error)) from None

    def call_plain() -> Any:
        returned = function()
        return run_sync(returned) if inspect.isawaitable(returned) else returned

    return asyncio.create_task(call_async()) if inspect.iscoroutinefunction(function) else in_thread(call_plain)


async def _wait(running: Running, timeout: float | None, patient: bool = False) -> bool:
    """Whether it ended in time. One that did not is cancelled, and only a `patient` wait sees that through."""
    waited = asyncio.wrap_future(running)
    waited.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may be left to read it
    try:
        await asyncio.wait([waited], timeout=timeout)
        return running.done()
    finally:
        if not running.done():
            waited.cancel()
            if patient:
                await asyncio.wait([waited])


def as_text(value: Any) -> str:
    if value is None:
        return "(no result)"
    if isinstance(value, bytes | bytearray):
        value = value.decode(errors="replace")
    elif not isinstance(value, str):
        try:
            value = pydantic_core.to_json(value, fallback=str, bytes_mode="base64").decode()
        except Exception as error:  # the effect has happened, so it must still get a result
            value = f"(a {type(value).__name__} that cannot be shown: {error})"
    return storable(clip(value, MAX_RESULT_CHARS))
