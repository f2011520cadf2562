"""What the command line and the inbox must word alike."""

import getpass

from signoff.core.errors import SignoffError
from signoff.core.requests import Request, grant_name


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "local user"


def error_text(error: BaseException) -> str:
    """Not masked. Signoff's own messages stand alone; any other needs its type."""
    return str(error) if isinstance(error, SignoffError) else f"{type(error).__name__}: {error}"


def tool_name(request: Request) -> str | None:
    """With the sub-agent that asks, as a grant names it."""
    return request.tool and grant_name(request.tool, request.agent)
