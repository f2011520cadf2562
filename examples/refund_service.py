"""A refund agent behind FastAPI. One HTTP request asks for a refund, and a later one approves it.

OPENAI_API_KEY=... SUPPORT_TOKEN=... uvicorn --factory examples.refund_service:create_app
"""

import os
import secrets
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from signoff import Agent, Request, ToolContext, UnknownRequest, UsageError, tool

ORDERS = {"A-17": {"customer": "c-1", "paid": 49.0}}
REFUNDS: dict[str, float] = {}


@tool(read_only=True)
def find_order(order_id: str, call: ToolContext) -> dict[str, object]:
    """Shows one of the customer's orders."""
    order = ORDERS.get(order_id)
    return order if order and order["customer"] == call.context["customer"] else {"error": "no such order"}


def within_what_was_paid(call: ToolContext) -> str | None:
    paid = find_order(call.args["order_id"], call).get("paid", 0)
    return None if 0 < call.args["amount"] <= paid else f"The refund must be above 0 and at most {paid}."


@tool(check=within_what_was_paid, idempotent=True)
def refund(order_id: str, amount: float, call: ToolContext) -> str:
    """Pays money back for an order."""
    REFUNDS[call.idempotency_key] = amount  # a payment provider takes this key, and so never pays twice
    return f"Refunded {amount:.2f} for {order_id}."


class Message(BaseModel):
    id: str
    text: str


class Answer(BaseModel):
    approve: bool
    reason: str = ""


def create_app(agent: Agent | None = None) -> FastAPI:
    agent = agent or Agent("gpt-5.5", tools=[find_order, refund], system_prompt="You handle refunds for a shop.")
    app, token = FastAPI(), os.environ["SUPPORT_TOKEN"]

    def staff(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        if not secrets.compare_digest(given.credentials.encode(), token.encode()):
            raise HTTPException(401)
        return "support"

    @app.exception_handler(UsageError)
    def refuse(_: object, error: UsageError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 404 if isinstance(error, UnknownRequest) else 409)

    @app.post("/customers/{customer}/messages")  # a real service takes the customer from its own login
    async def send(customer: str, message: Message) -> dict[str, str]:
        result = await agent.ainvoke(message.text, customer, message_id=message.id, context={"customer": customer})
        return {"status": result.status, "answer": result.output}

    @app.get("/requests", dependencies=[Depends(staff)])
    def pending() -> list[Request]:
        return agent.pending()

    @app.post("/requests/{request_id}")
    def decide(request_id: str, answer: Answer, by: Annotated[str, Depends(staff)]) -> dict[str, str]:
        request = agent.request(request_id)
        decision = request.approve(by=by) if answer.approve else request.reject(answer.reason, by=by)
        result = agent.resume(request.thread_id, decision)
        return {"status": result.status, "answer": result.output}

    return app
