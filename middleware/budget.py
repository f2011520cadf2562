"""Holds a turn to its budget. `Rounds` is outermost and `Spending` innermost, so no layer gets round either."""

import asyncio
from typing import Any

from signoff.core.errors import Stop
from signoff.core.masking import excerpt
from signoff.core.replies import Reply
from signoff.core.requests import now
from signoff.core.results import Step
from signoff.core.text import storable
from signoff.middleware.base import Middleware, Next
from signoff.middleware.contexts import ModelContext, ReasoningContext
from signoff.middleware.session import Session
from signoff.models import Model


def check_spending(session: Session) -> None:
    """Raises `Stop` if this run, or one that it works for, has used up a limit."""
    for each in session.lineage():
        budget, usage, before = each.budget, each.journal.usage, each.journal.spent_before
        spent: dict[str, Any] = {"max_tokens": usage.total_tokens, "max_cost": usage.cost}
        spent["max_seconds"] = round(each.journal.seconds, 3)
        if budget.limits_thread:
            spent |= {"max_thread_tokens": (before + usage).total_tokens, "max_thread_cost": (before + usage).cost}
        for name, amount in spent.items():
            if (limit := getattr(budget, name)) is None:
                continue
            if amount is None:
                raise Stop(name, f"{name} cannot be kept, because a model with no known price was used.")
            if amount >= limit:
                raise Stop(name, f"The budget is used up: {amount} against {name}={limit}.")


class Spending(Middleware):
    """Checks the budget before each model call, and charges it afterwards."""

    async def on_model_call(self, ctx: ModelContext, call_next: Next[ModelContext, Reply]) -> Reply:
        check_spending(ctx.session)
        model, started = Model.of(ctx.model), now()
        ending: dict[str, Any] = {"model": model.name, "status": "error"}
        try:
            reply = await call_next(ctx)
            ending = {"model": reply.model or model.name, "usage": reply.usage, "result": reply.flaw or ""}
            ending["status"] = "error" if reply.flaw else "ok"
            return reply
        except asyncio.CancelledError:  # the server has read the prompt, and will bill it
            ending |= {"usage": await model.estimate(ctx.prompt), "result": "cancelled"}
            raise
        except Exception as error:
            ending["result"] = storable(excerpt(str(error), 500))
            raise
        finally:
            await ctx.session.record(Step(kind="model", name=ctx.purpose, started_at=started, ended_at=now(), **ending))


class Rounds(Middleware):
    """Limits the steps of a turn, and stops a model that goes in circles. One is made for each run."""

    def __init__(self) -> None:
        self._read = 0
        self._seen: set[str] = set()
        self._in_this_reply: set[str] = set()
        self._streaks: dict[str, tuple[str, int]] = {}
        self._repeated: dict[str, tuple[Step, int]] = {}

    async def on_reasoning(self, ctx: ReasoningContext, call_next: Next[ReasoningContext, Reply]) -> Reply:
        session, budget = ctx.session, ctx.session.budget
        if budget.max_steps is not None and session.turn.rounds >= budget.max_steps:
            raise Stop("max_steps", f"The budget is used up: max_steps={budget.max_steps}.")
        if budget.max_repeats is not None:
            self._count(session.journal.steps)
            for step, times in self._repeated.values():
                finding = f"{step.name} was called {times} times with the same arguments and the same result"
                if times >= budget.max_repeats:
                    raise Stop("max_repeats", f"{finding}: {step.result}")
                ctx.note(f"{finding}. Do not repeat it: use that result, try another way, or tell the user.")
        reply = await call_next(ctx)
        self._repeated.clear()
        self._in_this_reply.clear()
        return reply

    def _count(self, steps: list[Step]) -> None:
        for step in steps[self._read :]:
            if step.agent:
                continue
            if step.kind == "model" and step.name == "answer" and step.status == "ok":
                self._repeated.clear()
                self._in_this_reply.clear()
            elif step.digest and step.digest not in self._in_this_reply:  # three lattes at one go are no circle
                self._in_this_reply.add(step.digest)
                call, _, result = step.digest.partition(":")
                if step.effect and step.status == "ok" and call not in self._seen:
                    self._streaks.clear()  # something new was done, so it is fair to look again
                self._seen.add(call)
                last, times = self._streaks.get(call, ("", 0))
                times = times + 1 if result == last else 1
                self._streaks[call] = (result, times)
                if times > 1:
                    self._repeated[call] = (step, times)
        self._read = len(steps)
