"""The coffee shop, for `langgraph dev`. With no OPENAI_API_KEY its model is scripted."""

import os

from signoff.demo import build_shop
from signoff.server import served

model = os.environ.get("SIGNOFF_MODEL", "gpt-5.5") if os.environ.get("OPENAI_API_KEY") else None
graph = served(build_shop(model))
