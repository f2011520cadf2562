"""The one way to a model: through the middleware, and against the budget."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import HumanMessage

from signoff.core.errors import ModelError
from signoff.core.replies import Delta, Prompt, Purpose, Reply, Sink
from signoff.core.spans import Span
from signoff.middleware.contexts import ModelContext
from signoff.middleware.session import Session
from signoff.models import Model, ask_structured


async def ask(session: Session, purpose: Purpose, model: Any, prompt: Prompt, sink: Sink | None = None) -> Reply:
    async def send(ctx: ModelContext) -> Reply:
        model = Model.of(ctx.model)
        async with Span("model", ctx.purpose, {"model": model.name}) as span:
            if sink:
                await sink(Delta("restart"))  # a layer may be asking for the second time
            reply = await model.ask(ctx.prompt, sink)
            # Not the text: listeners must not see a reply that the task gate still holds back.
            span.output = {"model": reply.model, "usage": reply.usage, "flaw": reply.flaw}
            return reply

    return await session.onion.run("on_model_call", ModelContext(session, purpose, model, prompt), send)


async def consult(
    session: Session,
    purpose: Purpose,
    model: Model,
    *,
    instructions: str,
    material: Callable[[int], str],
    tokens: int,
    schema: Any = None,
) -> Any:
    """A question beside the conversation. Returns a `schema` instance or, with no schema, the reply.

    `material` writes what the model is to read, in about the number of tokens that it is given.
    """

    async def attempt(tokens: int) -> Any:
        prompt = Prompt(instructions, [HumanMessage(material(tokens))])
        if schema is None:
            return await ask(session, purpose, model, prompt)
        return await ask_structured(model, prompt, schema, lambda prompt: ask(session, purpose, model, prompt))

    if window := await session.settings.window(model):
        tokens = min(tokens, int(window * 0.45 / session.turn.token_scale))
    try:
        return await attempt(tokens)
    except ModelError as error:
        if error.kind != "overflow":
            raise
        window = await session.settings.window(model.overflowed(error))
        return await attempt(min(tokens, window or tokens) // 4)
