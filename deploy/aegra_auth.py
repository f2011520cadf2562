"""Who may use the server. Replace it with your own `langgraph_sdk.Auth` to use an identity provider."""

import json
import os

from signoff.server.auth import token_auth

auth = token_auth(json.loads(os.environ["SIGNOFF_SERVER_USERS"]), os.environ["SIGNOFF_SERVER_TOKEN"])
