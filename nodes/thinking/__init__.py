"""How the nodes talk to models: prompts, streaming, and threads that outgrow the context window."""
