"""Gives every call exactly one truthful result. Reads run together; side effects run in the order given."""

import asyncio
import itertools

from langchain_core.messages import AIMessage

from signoff.core.messages import last_reply_index, result_message, with_args
from signoff.core.requests import Request
from signoff.core.text import clip, to_json
from signoff.middleware.contexts import StepContext
from signoff.nodes.calls.call import Call
from signoff.nodes.calls.judge import judge
from signoff.nodes.calls.settle import settle


async def run_tools(step: StepContext) -> None:
    if (index := last_reply_index(step.messages)) is None:
        return
    calls = [Call(step, step.messages[index], proposal) for proposal in step.pending_calls]
    are_collected = False
    while calls:
        group = list(itertools.takewhile(lambda call: call.is_read, calls)) or calls[:1]
        if not group[0].is_read and not are_collected:  # all requests are raised before any effect runs
            are_collected = True
            for call in calls:
                call.standing = await judge(call)
        try:
            await _settle_together(group)
        finally:  # a stop or a cancel keeps the results that there are
            for call in group:
                _enter_result(step, index, call)
        calls = calls[len(group) :]
        if waiting := [request_id for call in group for request_id in call.waits_for]:
            waiting += [call.standing.id for call in calls if isinstance(call.standing, Request)]
            step.turn["waiting"], step.turn["asker"] = waiting, "run_tools"
            return


async def _settle_together(calls: list[Call]) -> None:
    if len(calls) == 1:
        await settle(calls[0])
        return
    for ending in await asyncio.gather(*map(settle, calls), return_exceptions=True):
        if ending is not None:
            raise ending


def _enter_result(step: StepContext, reply_index: int, call: Call) -> None:
    if call.result is None:
        return
    step.messages.append(result_message(call.result))
    if call.case.edited and call.result.args != call.proposed:
        reply = step.messages[reply_index]
        assert isinstance(reply, AIMessage)
        step.messages[reply_index] = with_args(reply, call.id, call.result.args)
        before, after = (clip(to_json(args), 2000) for args in (call.proposed, call.result.args))
        step.note(
            f"The approver edited your {call.name} call from {before} to {after}. Do not propose the original again."
        )
