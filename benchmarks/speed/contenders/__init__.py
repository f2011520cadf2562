"""One module for each contender, whose `open_agent` builds the same agent. A process imports only its own."""
