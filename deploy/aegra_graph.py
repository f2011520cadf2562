"""Aegra's entry point. Put your own agent in the coffee shop's place."""

import os

from aegra_api.core.auth_middleware import get_auth_instance

from signoff import UsageError
from signoff.demo import build_shop
from signoff.server import served

if get_auth_instance() is None:  # Aegra only logs an auth file that fails to load, and then lets everyone in
    raise UsageError("Authentication did not load. Set SIGNOFF_SERVER_USERS and SIGNOFF_SERVER_TOKEN; see the log.")

graph = served(build_shop(os.environ.get("SIGNOFF_MODEL"), db=os.environ["DATABASE_URL"]))
