"""What the process's environment says. The command line reads it before any model library is imported."""

import getpass
import os


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "local user"


def base_url_variable() -> str | None:
    return os.getenv("OPENAI_BASE_URL") or os.getenv("OPENAI_API_BASE")
