"""Asks the model for its next move: an answer, or tool calls."""

from signoff.core.text import numbered
from signoff.middleware.contexts import StepContext
from signoff.nodes.thinking.draft import Draft

PLAN = "The plan for this task:\n{steps}\nIf a step fails, revise the rest. Never tell a failure as a success."
CUT_SHORT = "Your last reply was interrupted. Give it again, whole."


async def call_model(step: StepContext) -> None:
    session = step.session
    draft, session.head_start = session.head_start or Draft(step), None
    if not draft.is_ready:  # after an early reply, the plan enters from the second call
        if step.messages[-1].response_metadata.get("interrupted"):
            step.note(CUT_SHORT)
        if (plan := step.turn.get("plan")) and not step.turn.get("plan_told"):
            step.note(PLAN.format(steps=numbered(plan)))
            step.turn["plan_told"] = True
    await draft.finish(step)
    session.turn.rounds += 1
