"""Talking to model servers: requests, replies, failures, prices and structured output."""

from signoff.models.model import Model
from signoff.models.structured import ask_structured

__all__ = ["Model", "ask_structured"]
