"""A web page on which people answer waiting requests. `serve` runs it; `create_app` gives the ASGI application."""

from importlib.util import find_spec

from signoff.core.errors import UsageError


class MissingExtra(UsageError, ImportError):
    """FastAPI or uvicorn is not installed."""


if not (find_spec("fastapi") and find_spec("uvicorn")):
    raise MissingExtra('The inbox needs an extra. In your clone of Signoff, run: pip install ".[inbox]"')

from signoff.inbox.app import create_app  # noqa: E402
from signoff.inbox.server import serve  # noqa: E402

__all__ = ["create_app", "serve"]
