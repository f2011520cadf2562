"""One round of thinking: builds the prompt, makes room for it, and asks until the reply is usable."""

from signoff.core.errors import LimitExceeded, ModelError, Stop
from signoff.core.limits import MAX_ARGUMENT_BYTES, MAX_CALLS_PER_REPLY, MAX_MESSAGE_BYTES, check_json
from signoff.core.messages import last_reply_index, turn_start
from signoff.core.replies import Prompt, Reply, Sink
from signoff.core.state import Note
from signoff.core.text import clip, estimate_tokens
from signoff.middleware.contexts import ReasoningContext
from signoff.models import Model
from signoff.nodes.thinking.ask import ask
from signoff.nodes.thinking.compress import compress
from signoff.nodes.thinking.history import model_view, token_counts

MAX_BAD_REPLIES = 3
MAX_OVERFLOWS = 3
PROMPT_SHARE = 0.75
"""Of the context window; the rest is for the reply, and for the error of the estimate."""

LEFT_OUT = "This message is left out, because the model's server refused a request that held it."
FAULTS = {
    "cut_off": "it was cut off at the length limit, so it must be shorter",
    "bad_arguments": "the arguments of a tool call were not complete, valid JSON",
    "empty": "it was empty",
}


async def think(ctx: ReasoningContext, sink: Sink | None) -> Reply:
    async def until_usable(ctx: ReasoningContext) -> Reply:
        for _ in range(MAX_BAD_REPLIES):
            try:
                reply = await _ask_within_window(ctx, sink)
            except ModelError as error:
                if error.kind != "bad_request" or not _leave_out_unanswered(ctx):
                    raise
                reply = await _ask_within_window(ctx, sink)
            if not (fault := _fault(reply)):
                return reply
            ctx.note(f"Your last reply was discarded and no tool ran, because {fault}. Try again.")
        raise Stop("bad_reply", f"The model gave {MAX_BAD_REPLIES} unusable replies; the last because {fault}.")

    return await ctx.session.onion.run("on_reasoning", ctx, until_usable)


def _leave_out_unanswered(ctx: ReasoningContext) -> bool:
    """An earlier turn's message that the server refuses, such as a broken image, must not block all later turns."""
    start = turn_start(ctx.messages)
    if last_reply_index(ctx.messages[start:]) is not None:  # it has read all that came before this turn
        return False
    last_reply = last_reply_index(ctx.messages[:start])
    unanswered = ctx.messages[0 if last_reply is None else last_reply + 1 : start]
    notes = [Note(after=str(each.id), text=LEFT_OUT, replaces=True) for each in unanswered if each.type != "system"]
    ctx.notes.extend(fresh := [note for note in notes if note not in ctx.notes])
    return bool(fresh)


def _fault(reply: Reply) -> str | None:
    if reply.flaw == "refusal":
        words = reply.text or str(reply.message.additional_kwargs.get("refusal") or "")
        raise Stop("refusal", f"The model refused. {clip(words, 1000)}".strip())
    if reply.flaw == "content_filter":
        raise Stop("content_filter", "The provider's content filter blocked the reply.")
    if reply.flaw:
        return FAULTS[reply.flaw]
    if len(reply.message.tool_calls) > MAX_CALLS_PER_REPLY:
        return f"it held more than {MAX_CALLS_PER_REPLY} tool calls"
    try:
        check_json(reply.message.content, "the text", MAX_MESSAGE_BYTES)
        for call in reply.message.tool_calls:
            check_json(call["args"], "the arguments", MAX_ARGUMENT_BYTES)
    except LimitExceeded as error:
        return f"of a limit ({error})"
    return None


async def _ask_within_window(ctx: ReasoningContext, sink: Sink | None) -> Reply:
    session, model, turn = ctx.session, Model.of(ctx.model), ctx.session.turn
    system = await session.onion.system_prompt(ctx, ctx.settings.system_prompt)
    fixed = estimate_tokens(system) + ctx.settings.tool_tokens
    window = await ctx.settings.window(model)
    room = int(window * PROMPT_SHARE / turn.token_scale) - fixed if window else None
    overflow: ModelError | None = None
    for _ in range(MAX_OVERFLOWS):
        view = model_view(session, ctx.messages, ctx.notes)
        size = sum(token_counts(session, view))
        if room is not None and size > room and await compress(ctx, view, max(room, 200)):
            view = model_view(session, ctx.messages, ctx.notes)
            size = sum(token_counts(session, view))
        elif overflow:
            break
        try:
            reply = await ask(session, "answer", model, Prompt(system, view, ctx.settings.tool_schemas), sink)
        except ModelError as error:
            if error.kind != "overflow":
                raise
            overflow, refuser = error, model.overflowed(error)
            refuser.learn_window(int((fixed + size) * turn.token_scale))
            room = int(
                min(size, (await ctx.settings.window(refuser) or size) / turn.token_scale - fixed) * PROMPT_SHARE
            )
        else:
            if size > 500 and not reply.usage.estimated:
                turn.token_scale = round(min(max(reply.usage.input_tokens / (fixed + size), 1), 3), 2)
            return reply
    raise ModelError(
        f"The conversation does not fit the model's context window, even summarised. {overflow}", "overflow"
    )
