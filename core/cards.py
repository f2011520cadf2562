"""The approval card that LangGraph's UIs show for an interrupt, and the answers that they send back."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from signoff.core.errors import InvalidDecision, UsageError
from signoff.core.requests import ANSWERS, Decision, Request
from signoff.core.text import explain, visible

EXPECTED = 'Answer with {"decisions": [{"type": "approve"}, ...]}: one decision for each request, in order.'


def make_card(requests: Sequence[Request], notice: str = "") -> dict[str, Any]:
    """`notice` says why the last answer was not taken."""
    actions = [_action(request, notice) for request in requests]
    # A card can only approve, edit or reject, so an outcome is given by editing its `outcome` field.
    allowed = {**ANSWERS, "outcome": ("edit",)}
    reviews = [{"action_name": each["name"], "allowed_decisions": list(allowed[each["kind"]])} for each in actions]
    return {"action_requests": actions, "review_configs": reviews} | ({"notice": notice} if notice else {})


def _action(request: Request, notice: str) -> dict[str, Any]:
    name, args, details = request.tool, request.args, request.preview
    if request.kind == "task":
        name, args = "task", {"task": request.task, **request.args}
    elif request.kind == "outcome":
        name, args = "outcome", {"outcome": "", "result": "", "tool": request.tool, "args": request.args}
        details = f"Set outcome to one of: {', '.join(ANSWERS['outcome'])}."
    description = visible("\n\n".join(filter(None, [notice, request.reason, details])))
    return {"name": name, "args": args, "description": description, "id": request.id, "kind": request.kind}


def card_request_ids(card: Any) -> list[str]:
    return [action["id"] for action in card["action_requests"]]


def read_answers(value: Any) -> list[dict[str, Any]] | bool:
    """The single answers in a resume value. `True` approves the whole card, and `False` rejects it."""
    if isinstance(value, bool):
        return value
    if isinstance(value, dict) and "decisions" in value:
        value = value["decisions"]
    answers = list(value) if isinstance(value, list | tuple) else [value]
    answers = [each.model_dump(exclude={"at"}) if isinstance(each, Decision) else each for each in answers]
    if not answers or not all(isinstance(each, dict) and isinstance(each.get("type"), str) for each in answers):
        raise InvalidDecision(f"That answer could not be read. {EXPECTED}")
    return answers


def named_request(answer: dict[str, Any]) -> str | None:
    name = answer.get("request_id") or answer.get("id")
    return None if name is None else str(name)


def to_decision(answer: dict[str, Any], request: Request, by: str | None) -> Decision:
    """`by` is the user that the server authenticated, who outranks any name in the answer."""
    fields: dict[str, Any] = {
        key: answer[key] for key in ("type", "args", "message", "always", "by") if answer.get(key) is not None
    }
    if isinstance(edited := answer.get("edited_action"), dict):
        fields["args"] = args = edited.get("args")
        if request.kind == "outcome" and isinstance(args, dict):
            fields = {"type": str(args.get("outcome")).strip(), "message": args.get("result") or ""}
        elif edited.get("name", request.tool) != request.tool:
            raise InvalidDecision(f"An edit changes the arguments of {request.tool}, and cannot name another tool.")
    try:
        if fields["type"] not in ANSWERS[request.kind]:
            raise InvalidDecision(f"A {request.kind} request takes one of: {', '.join(ANSWERS[request.kind])}.")
        return request.answer(**{**fields, "by": by or fields.get("by")})
    except ValidationError as error:
        raise InvalidDecision(f"That answer could not be read ({explain(error)}). {EXPECTED}") from None
    except UsageError as error:
        raise InvalidDecision(f"{error} {EXPECTED}") from None
