"""One JSON line for each model call, tool call and decision, with personal data masked."""

import os
from datetime import datetime
from typing import Any
from weakref import WeakValueDictionary

from pydantic_core import to_jsonable_python

from signoff.core.events import Event
from signoff.core.masking import mask, mask_clipped
from signoff.core.requests import Request
from signoff.core.results import RunResult, Step, ToolResult
from signoff.core.spans import Span
from signoff.core.usage import Usage
from signoff.middleware.audit_file import AuditFile
from signoff.middleware.base import Middleware, Next
from signoff.middleware.contexts import CallContext, ReplyContext
from signoff.middleware.session import Session, current_session
from signoff.middleware.watch import TEXT_CHARS, Watched


class _Log(AuditFile):
    """Every `Audit` of one path shares it, so that a run inside another is still recorded once."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.watched = Watched()


_logs: WeakValueDictionary[str, _Log] = WeakValueDictionary()


class Audit(Middleware):
    """Appends to the file at `path`. If that cannot be written, no side effect starts and the run fails."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self._log = _logs.setdefault(self.path, _Log(self.path))
        self.own_paths = [self.path, self._log.lock_path]

    def bind(self, run: Span) -> None:
        if self._log.watched.claim(run):
            run.on(lambda event: event.name in ("step", "decision"), self._record, priority=200, blocking=True)
            run.on(_starts_an_effect, lambda _: self._log.flush(sync=False), priority=200, blocking=True)

    async def on_reply(self, ctx: ReplyContext, call_next: Next[ReplyContext, RunResult]) -> RunResult:
        await self._log.flush(sync=False)  # a wrong path is found before anything is spent
        try:
            return await call_next(ctx)
        finally:
            await self._log.flush()

    async def on_acting(self, ctx: CallContext, call_next: Next[CallContext, ToolResult]) -> ToolResult:
        """Notes what passes here. The line waits for the call's step, which a pause or a second try does not make."""
        session, key = ctx.session, (self._log, ctx.call_id)
        if key not in session.memo and session.span not in self._log.watched:
            await self._follow_one_call(ctx)
        seen = session.memo[key] = {"args": mask(to_jsonable_python(ctx.args, fallback=str, inf_nan_mode="strings"))}
        result = await call_next(ctx)
        seen["result"] = mask_clipped(result.text, TEXT_CHARS)
        if result.args and result.status in ("ok", "error") and (executed := mask(result.args)) != seen["args"]:
            seen["executed_args"] = executed
        return result

    async def _follow_one_call(self, ctx: CallContext) -> None:
        """For an `Audit` that was given to a tool, and so is bound to no run."""

        async def record(event: Event) -> None:
            await self._record(event)
            await self._log.flush()

        await self._log.flush(sync=False)
        call_id = ctx.call_id
        ctx.session.span.on(
            lambda event: event.name == "tool" and event.data.call_id == call_id, record, once=True, blocking=True
        )

    async def _record(self, event: Event) -> None:
        session, data = current_session.get(), event.data
        assert session
        if isinstance(data, Request):
            self._log.add(_decision_line(session, data), unless={"type": "decision", "request": data.id})
            await self._log.flush()  # once the ledger has it as announced, it is never emitted again
        elif isinstance(data, Step) and data.kind == "model":
            self._log.add(_model_line(session, data))
        elif isinstance(data, Step):
            line = _tool_line(session, data, session.memo.pop((self._log, data.call_id), {}))
            # A run that was killed or cancelled may have written this line, or may not have got to it.
            may_repeat = data.status != "unknown" and (data.effect or not session.has_replied)
            self._log.add(line, {key: line[key] for key in ("call_id", "status")} if may_repeat else None)
            if data.effect:  # as with a decision: once the step is stored, a resume does not come back to it
                await self._log.flush()


def _starts_an_effect(event: Event) -> bool:
    if event.name != "start" or event.span.kind != "tool" or not (session := current_session.get()):
        return False
    return session.settings.tools[event.span.name].is_effect


def _origin(session: Session, at: datetime) -> dict[str, Any]:
    return {
        "at": at.isoformat(timespec="milliseconds"),
        "thread": mask(session.journal.root_id),
        "agent": mask(session.settings.name),
    }


def _model_line(session: Session, step: Step) -> dict[str, Any]:
    usage = step.usage or Usage()
    return {
        "type": "model",
        **_origin(session, step.started_at),
        "purpose": step.name,
        "model": mask(step.model),
        "status": step.status,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
        "estimated": usage.estimated,
        "cost": None if usage.cost is None else f"{usage.cost:f}",
        "ms": round(step.milliseconds, 1),
        **({"error": mask(step.result)} if step.result else {}),
    }


def _tool_line(session: Session, step: Step, seen: dict[str, Any]) -> dict[str, Any]:
    """What was `seen` at the audit's place in the onion stands before the step's own record."""
    return {
        "type": "tool",
        **_origin(session, step.started_at),
        "step": session.turn.rounds,
        "tool": mask(step.name),
        "call_id": step.call_id,
        "status": step.status,
        "rule": mask(step.rule),
        **{key: mask(getattr(step, key)) for key in ("args", "result") if key not in seen},
        **seen,
        "ms": round(step.milliseconds, 1),
    }


def _decision_line(session: Session, request: Request) -> dict[str, Any]:
    decision = request.decision
    assert decision
    return {
        "type": "decision",
        "request": request.id,
        **_origin(session, decision.at),
        "kind": request.kind,
        "tool": request.tool,
        "decision": decision.type,
        "by": decision.by,
        "always": decision.always,
        "reason": mask_clipped(request.reason, TEXT_CHARS),
        "message": mask_clipped(decision.message, TEXT_CHARS),
        "proposed_args": mask(request.args),
        "approved_args": mask(request.approved_args),
    }
