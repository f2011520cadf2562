"""The shapes that a chunk of LangGraph's `values` stream takes, by the options that it was asked for with."""

from typing import Any


def values_in(chunk: Any, options: dict[str, Any]) -> dict[str, Any] | None:
    """The state in a chunk of the `values` stream, in any of LangGraph's chunk shapes."""
    if options.get("version") == "v2":
        mode, data = chunk["type"], chunk["data"]
    elif isinstance(options["stream_mode"], list):
        mode, data = chunk[-2:]
    else:
        mode, data = options["stream_mode"], chunk[-1] if options.get("subgraphs") else chunk
    return data if mode == "values" and isinstance(data, dict) and "messages" in data else None


def values_chunk(values: dict[str, Any], options: dict[str, Any]) -> Any:
    if options.get("version") == "v2":
        return {"type": "values", "ns": (), "data": values, "interrupts": ()}
    parts: list[Any] = [()] if options.get("subgraphs") else []
    if isinstance(options["stream_mode"], list):
        parts.append("values")
    return (*parts, values) if parts else values
