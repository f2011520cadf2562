"""Marks the system prompt with its version, and splits threads between variants of it."""

from collections.abc import Mapping

from signoff.core.text import digest
from signoff.middleware.base import Middleware
from signoff.middleware.contexts import Context


class PromptStamp(Middleware):
    """`variants` maps each variant's name to the text that it adds. Threads are split evenly between them."""

    def __init__(self, version: str, variants: Mapping[str, str] | None = None) -> None:
        self.version, self.variants = version, dict(variants or {})

    def variant(self, thread_id: str) -> str | None:
        """The same in every process and every turn, so that a conversation never changes sides."""
        return max(self.variants, key=lambda name: digest(self.version, name, thread_id), default=None)

    def on_system_prompt(self, ctx: Context, prompt: str) -> str:
        variant = self.variant(ctx.thread_id)
        stamp = ctx.store["prompt_stamp"] = self.version if variant is None else f"{self.version}/{variant}"
        addition = "" if variant is None else self.variants[variant]
        return "\n\n".join(filter(None, [prompt, addition, f"[prompt {stamp}]"]))
