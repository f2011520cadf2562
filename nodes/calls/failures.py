"""Reads a tool's exception: what the model is told, and whether the effect may have happened all the same."""

import errno
import re

from pydantic import ValidationError

from signoff.core.errors import ToolError
from signoff.core.text import clip, explain, storable

# The HTTP and database libraries have no common base class for a lost answer.
_NAMES = re.compile(
    "Timeout|TimedOut|Connection|Disconnect|TransportError|NetworkError|ProtocolError|IncompleteRead|ChunkedEncoding"
    "|ClientPayloadError|ClientOSError|SSLEOF|SSLZeroReturn|SSLSyscall|OutcomeUnknown"
)
_WORDS = re.compile(
    r"connection (was |is )?(closed|reset|lost|aborted)|closed the connection|lost connection|server has gone away"
    r"|terminating connection|timed out|deadline.exceeded|gateway time-?out|bad gateway",
    re.IGNORECASE,
)
_NUMBERS = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN, errno.ENETRESET)


def lost_contact(error: BaseException, depth: int = 0) -> bool:
    """Whether the request may have arrived although its answer did not."""
    if isinstance(error, ToolError) or depth > 10:
        return False
    if (
        not isinstance(error, Exception)
        or any(_NAMES.search(kind.__name__) for kind in type(error).__mro__)
        or getattr(error, "errno", None) in _NUMBERS
        or _WORDS.search(str(error)[:1000])
    ):
        return True
    causes = (error.__cause__ or error.__context__, *getattr(error, "exceptions", ()))
    return any(lost_contact(cause, depth + 1) for cause in causes if isinstance(cause, BaseException))


def failure_text(error: BaseException | None) -> str:
    # Pydantic quotes values in part, which masking would then miss.
    words = explain(error) if isinstance(error, ValidationError) else str(error)
    return storable(clip(words if isinstance(error, ToolError) else f"{type(error).__name__}: {words}", 4000))
