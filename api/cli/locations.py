"""Finds the configuration file and the database, with as few imports as the case allows."""

import os
from argparse import Namespace
from pathlib import Path

import platformdirs

from signoff.core.errors import UsageError
from signoff.records import Records
from signoff.storage.database import DEFAULT_PATH


def user_config_file() -> Path:
    return platformdirs.user_config_path("signoff", appauthor=False) / "signoff.toml"


def secret_file() -> Path:
    return platformdirs.user_state_path("signoff", appauthor=False) / "origin.key"


def open_records(args: Namespace) -> Records:
    records = Records(_database(args))
    if records.database.address == os.path.abspath(DEFAULT_PATH):  # it may have come with a cloned folder
        paths = (os.path.dirname(records.database.address), *records.database.own_paths)
        if link := next(filter(os.path.islink, paths), None):
            raise UsageError(f"{link} is a link, which could lead anywhere. Remove it, or name a database with --db.")
    return records


def _database(args: Namespace) -> str | None:
    """The one that is named, or else the named agent's own, or else the one in the working folder."""
    db: str | None = (os.getenv("SIGNOFF_DB") or None) if args.db is None else args.db
    if db is not None or not (args.config or args.agent or _has_standing_settings()):
        return db

    from signoff.cli.config import load_config

    config = load_config(args)
    if config.db or not config.agent:
        return config.db

    from signoff.cli.binding import server_url
    from signoff.cli.importing import import_agent

    with server_url(config.base_url):
        return import_agent(config).database.address


def db_flag(args: Namespace, records: Records) -> list[str]:
    """What a later command in this folder needs in order to find the same database."""
    if not (args.db or args.config or args.agent or getattr(args, "workspace", None)):
        return []
    usual = os.getenv("SIGNOFF_DB") or (None if _has_standing_settings() else DEFAULT_PATH)
    if usual and records.database.address in (usual, os.path.abspath(usual)):
        return []
    return ["--db", records.database.location]  # a URL's location has no password


def _has_standing_settings() -> bool:
    return bool(os.getenv("SIGNOFF_AGENT")) or user_config_file().exists()
