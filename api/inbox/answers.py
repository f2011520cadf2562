"""Reads an approver's answer. Edited arguments arrive as JSON text, because JavaScript would round their numbers."""

from pydantic import BaseModel

from signoff.core import requests
from signoff.core.exact_json import read_edit


class Answer(BaseModel, extra="forbid", strict=True):
    request_id: str
    type: requests.Answer
    args_json: str | None = None
    message: str = ""
    always: bool = False

    def decision(self, by: str) -> requests.Decision:
        args = None if self.args_json is None else read_edit(self.args_json)
        return requests.Decision(by=by, args=args, **self.model_dump(exclude={"args_json"}))
