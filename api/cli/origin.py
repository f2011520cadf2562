"""What a thread remembers of the command that began it.

A database can arrive with a cloned folder, and an origin names code to run and a server to send the key to. So an
origin is sealed with a secret from the user's own folder, and holds only for its own thread and database.
"""

import contextlib
import hmac
import os
import secrets
import tempfile
from argparse import Namespace
from typing import Any

import orjson
from pydantic import BaseModel

from signoff.cli.config import CAN_HOLD_PASSWORDS, FLAGS, LIMITS, Config, check_flags, load_config
from signoff.cli.locations import secret_file
from signoff.core.errors import UsageError
from signoff.core.text import without_credentials
from signoff.records import Records

ALWAYS_KEPT = {"agent", "agent_folder", "workspace", "model", "route_model", "check_model"}


class Origin(BaseModel, frozen=True):
    folder: str
    """The working folder."""
    config_file: str | None
    settings: dict[str, Any]
    """Flags and variables. The file is read afresh, so that a new rule applies to an old thread."""
    base_url: str | None
    url_beats_file: bool = False
    """It came from a variable. One that came from the file follows the file."""
    key_mark: str
    """Tells whether the API key is still the same, without holding it."""


def sealed_origin(config: Config, records: Records, thread_id: str) -> dict[str, Any]:
    kept = {key: value for key, value in config.overrides.items() if key not in CAN_HOLD_PASSWORDS}
    origin = Origin(
        folder=os.getcwd(),
        config_file=str(config.named_file) if config.named_file else None,
        settings=kept | config.model_dump(include=ALWAYS_KEPT),
        base_url=config.base_url and without_credentials(config.base_url),
        url_beats_file="base_url" in config.overrides,
        key_mark=_key_mark(),
    ).model_dump_json()
    return {"command": origin, "seal": _seal(origin, records, thread_id)}


def own_origin(records: Records, thread_id: str) -> Origin | None:
    """The thread's origin, if this user's command sealed it."""
    stored = records.origin_of(thread_id)
    text, seal = str(stored.get("command")), str(stored.get("seal"))
    is_own = hmac.compare_digest(seal.encode(), _seal(text, records, thread_id).encode())
    return Origin.model_validate_json(text) if is_own else None


def check_flags_for_thread(args: Namespace, records: Records, thread_id: str) -> None:
    changes = [name for name in (*FLAGS, *LIMITS) if name not in ("agent", "db") and vars(args).get(name) is not None]
    if changes and "server" in records.origin_of(thread_id):
        raise UsageError(f"A server runs this thread with its own settings. Drop --{changes[0].replace('_', '-')}.")
    check_flags(args)


def config_for_thread(args: Namespace, records: Records, thread_id: str) -> tuple[Config, str]:
    """The settings to continue a thread with, and the folder to do it in."""
    is_named = bool(args.agent or getattr(args, "workspace", None))
    if (origin := own_origin(records, thread_id)) is None:
        config = load_config(args)
        # The usual file and the variables apply in every folder, so they do not say that this database is trusted.
        in_file = any(getattr(config, key) and key not in config.overrides for key in ("agent", "workspace"))
        if is_named or (config.named_file and in_file):
            return config, os.getcwd()
        assistant = "--workspace FOLDER" if "workspace" in args else "a --config file that sets `workspace`"
        raise UsageError(
            f"Thread {thread_id!r} was not begun by your `signoff` command in this database. If you trust the "
            f"database, name the thread's agent: --agent MODULE:NAME, or {assistant} for the assistant."
        )
    config = load_config(args, origin.settings, origin.config_file)
    has_new_url = "base_url" in config.overrides or (config.base_url and not origin.url_beats_file)
    if origin.base_url and not has_new_url:
        if os.getenv("OPENAI_API_KEY") and _key_mark() != origin.key_mark:
            raise UsageError(
                f"This thread began on {origin.base_url} with another key, so the current key was not sent there. "
                "Set OPENAI_BASE_URL to the server that the key is for."
            )
        config.base_url = config.overrides["base_url"] = origin.base_url
    return config, os.getcwd() if is_named or not config.agent else origin.folder


def _seal(origin: str, records: Records, thread_id: str) -> str:
    location = records.database.location
    return _sign("origin", origin, thread_id, location if "://" in location else os.path.realpath(location))


def _key_mark() -> str:
    return _sign("key", os.getenv("OPENAI_API_KEY", "").strip())


def _sign(*parts: str) -> str:
    return hmac.new(_secret(), orjson.dumps([os.fsencode(part).hex() for part in parts]), "sha256").hexdigest()


def _secret() -> bytes:
    path = secret_file()
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent) as draft, contextlib.suppress(FileExistsError):
                draft.write(secrets.token_bytes(32))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)  # of two first runs, one wins, and neither reads half a file
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot use {path}: {error.strerror}. Set XDG_STATE_HOME to a folder of yours.") from None
