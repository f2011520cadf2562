"""One call that the model proposed, beside what the ledger knows about it."""

from dataclasses import dataclass
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, ToolCall

from signoff.core.copies import copy_json
from signoff.core.messages import call_key, result_message, with_args
from signoff.core.requests import Request
from signoff.core.results import CallStatus, ToolResult
from signoff.core.text import clip, digest, to_json
from signoff.middleware.contexts import CallContext, StepContext, add_note
from signoff.storage.records import Case


@dataclass(frozen=True)
class Clearance:
    """Leave to run with exactly these arguments."""

    args: dict[str, Any]
    rule: str | None = None
    request: Request | None = None
    """The sign-off, if a person gave it."""
    pinned: bool = False
    """Changes that middleware makes to the arguments from here on are dropped."""


class Call:
    def __init__(self, step: StepContext, reply: BaseMessage, proposal: ToolCall) -> None:
        self.step, self.session = step, step.session
        self.id, self.name, self.proposed = str(proposal["id"]), proposal["name"], proposal["args"]
        self.tool = step.settings.tools.get(self.name)
        self.key = call_key(self.session.turn.thread_id, reply, proposal)
        self.digest = digest(self.name, self.proposed)
        """Equal for calls that are the same. Once the arguments are validated, it ignores their spelling too."""
        self.proposal = self.digest
        self.case = Case()
        self.rule: str | None = None
        self.standing: ToolResult | Request | Clearance | None = None
        """The latest judgement."""
        self.result: ToolResult | None = None
        self.waits_for: tuple[str, ...] = ()

    @property
    def is_read(self) -> bool:
        return self.tool is None or self.tool.read_only

    async def load(self) -> None:
        journal = self.session.journal
        # A read can only have a past if someone was asked, or if it was no read when an earlier run saw it.
        if journal.has_requests or not (self.tool and self.tool.read_only and self.session.has_replied):
            self.case = await journal.database.aread(lambda ledger: ledger.case(self.key))

    def context(self, args: dict[str, Any], request: Request | None = None) -> CallContext:
        assert self.tool
        shown = request and request.model_copy(deep=True)
        return CallContext(self.session, self.tool, copy_json(args), self.id, self.key, shown)

    def enter(self, result: ToolResult, history: list[BaseMessage], reply_index: int) -> None:
        """Appends the result. After an edit, the history shows the call as it ran, and the model is told."""
        history.append(result_message(result))
        if self.case.edited and result.args != self.proposed:
            history[reply_index] = with_args(cast(AIMessage, history[reply_index]), self.id, result.args)
            before, after = (clip(to_json(args), 2000) for args in (self.proposed, result.args))
            edit = f"The approver edited your {self.name} call from {before} to {after}."
            add_note(self.step.state["notes"], history, f"{edit} Do not propose the original again.")

    def ends(
        self, status: CallStatus, text: str, args: dict[str, Any] | None = None, replayed: bool = False
    ) -> ToolResult:
        args = self.proposed if args is None else args
        return ToolResult(text=text, status=status, tool=self.name, args=args, call_id=self.id, replayed=replayed)
