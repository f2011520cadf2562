"""Gives every call exactly one truthful result. Reads run together; side effects run in the order given."""

import asyncio
import itertools

from signoff.core.messages import last_reply_index
from signoff.core.requests import Request
from signoff.middleware.contexts import StepContext
from signoff.nodes.calls.call import Call
from signoff.nodes.calls.judge import judge
from signoff.nodes.calls.loose_ends import close_open_calls
from signoff.nodes.calls.settle import settle


async def run_tools(step: StepContext) -> None:
    index, proposals = last_reply_index(step.messages), step.pending_calls
    if index is None or not proposals:  # the state was changed by hand
        await close_open_calls(step)
        return
    # Whatever a LangGraph caller added during a pause goes after the results.
    added = [message for message in step.messages[index + 1 :] if message.type != "tool"]
    step.messages[index + 1 :] = [message for message in step.messages[index + 1 :] if message.type == "tool"]
    try:
        await _run_in_order(step, index, [Call(step, step.messages[index], proposal) for proposal in proposals])
    finally:
        step.messages.extend(added)


async def _run_in_order(step: StepContext, reply_index: int, calls: list[Call]) -> None:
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
                if call.result:
                    call.enter(call.result, step.messages, reply_index)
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
