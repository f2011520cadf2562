"""The ledger's tables, the same on every database. Each `data` column is a record in JSON."""

from signoff.core.errors import StorageError

FORMAT_VERSION = 1

TABLES = [
    """CREATE TABLE signoff_threads (
        id TEXT PRIMARY KEY, turn_id TEXT NOT NULL, root_id TEXT NOT NULL, updated_at DOUBLE PRECISION NOT NULL)""",
    "CREATE INDEX signoff_threads_by_time ON signoff_threads (updated_at)",
    "CREATE INDEX signoff_threads_by_root ON signoff_threads (root_id)",
    "CREATE TABLE signoff_turns (id TEXT PRIMARY KEY, thread_id TEXT NOT NULL, data TEXT NOT NULL)",
    "CREATE INDEX signoff_turns_by_thread ON signoff_turns (thread_id)",
    """CREATE TABLE signoff_steps (
        turn_id TEXT NOT NULL, position INTEGER NOT NULL, data TEXT NOT NULL, PRIMARY KEY (turn_id, position))""",
    """CREATE TABLE signoff_requests (
        id TEXT PRIMARY KEY, thread_id TEXT NOT NULL, position INTEGER NOT NULL, turn_id TEXT NOT NULL,
        key TEXT NOT NULL, digest TEXT NOT NULL, state TEXT NOT NULL, created_at DOUBLE PRECISION NOT NULL,
        expires_at DOUBLE PRECISION, context TEXT NOT NULL, data TEXT NOT NULL)""",
    "CREATE INDEX signoff_requests_by_thread ON signoff_requests (thread_id, position)",
    "CREATE INDEX signoff_requests_by_digest ON signoff_requests (thread_id, digest)",
    "CREATE INDEX signoff_requests_by_key ON signoff_requests (key)",
    "CREATE INDEX signoff_requests_by_turn ON signoff_requests (turn_id, digest)",
    "CREATE INDEX signoff_requests_open ON signoff_requests (created_at, position) WHERE state = 'open'",
    "CREATE TABLE signoff_decisions (request_id TEXT PRIMARY KEY, data TEXT NOT NULL)",
    """CREATE TABLE signoff_effects (
        key TEXT PRIMARY KEY, thread_id TEXT NOT NULL, digest TEXT NOT NULL, attempts INTEGER NOT NULL,
        at DOUBLE PRECISION NOT NULL, data TEXT NOT NULL)""",
    "CREATE INDEX signoff_effects_by_call ON signoff_effects (thread_id, digest)",
    """CREATE TABLE signoff_grants (
        thread_id TEXT NOT NULL, tool TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (thread_id, tool))""",
    """CREATE TABLE signoff_pages (
        thread_id TEXT NOT NULL, id TEXT NOT NULL, page INTEGER NOT NULL, data TEXT NOT NULL,
        PRIMARY KEY (thread_id, id, page))""",
]


def check_version(version: int, where: str) -> None:
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{where} has format {version}, and this Signoff reads up to format {FORMAT_VERSION}. Upgrade Signoff."
        )
