"""The `tool` decorator and the tools that come with Signoff."""
