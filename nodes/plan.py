"""Gives a task as much of a plan as it needs: none, the routing's steps, or one of its own."""

import contextlib

from signoff.core.errors import UnreadableReply
from signoff.core.messages import answered_before, turn_start
from signoff.core.schemas import Plan
from signoff.middleware.contexts import StepContext
from signoff.nodes.thinking.ask import consult
from signoff.nodes.thinking.history import render

INSTRUCTIONS = """Plan the user's latest task in two to five short steps for an assistant. Do not carry it out.
Tools:
{tools}"""
RECENT_MESSAGES = 8


async def plan(step: StepContext) -> None:
    routing = step.turn.get("routing")
    if not routing or routing["level"] == "simple" or not routing["needs_tools"]:
        return
    steps = routing["steps"]
    if routing["level"] == "complex":
        recent = [*answered_before(step.messages, RECENT_MESSAGES), *step.messages[turn_start(step.messages) :]]
        tools = "\n".join(f"- {tool.name}: {tool.description:.120}" for tool in step.settings.tools.values())
        with contextlib.suppress(UnreadableReply):  # the routing's steps will do
            made: Plan = await consult(
                step.session,
                "plan",
                step.settings.model,
                instructions=INSTRUCTIONS.format(tools=tools or "none"),
                material=lambda tokens: render(recent, tokens),
                tokens=6000,
                schema=Plan,
            )
            steps = made.steps
    if steps:
        step.turn["plan"] = steps
        await step.session.emit("plan", list(steps))
