"""Reads a thread's stored conversation without building a graph."""

from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from signoff.core.state import merge_messages
from signoff.storage.ledger import Ledger


def latest_checkpoint(ledger: Ledger, thread_id: str) -> CheckpointTuple | None:
    return ledger.transaction.saver.get_tuple({"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}})


def replay(saver: BaseCheckpointSaver[Any], saved: CheckpointTuple, channel: str, reducer: Any) -> Any:
    """The value of a channel that stores only its changes."""
    empty: DeltaChannel[Any] = DeltaChannel(reducer)
    empty.key = channel
    if channel in saved.checkpoint["channel_values"]:
        return empty.from_checkpoint(saved.checkpoint["channel_values"][channel]).get()
    history = saver.get_delta_channel_history(config=saved.config, channels=[channel])[channel]
    restored = empty.from_checkpoint(history.get("seed"))
    restored.replay_writes(history["writes"])
    return restored.get()


def read_messages(ledger: Ledger, thread_id: str) -> list[BaseMessage]:
    saved = latest_checkpoint(ledger, thread_id)
    return list(replay(ledger.transaction.saver, saved, "messages", merge_messages)) if saved else []
