"""State, value types, events and errors: what every other package shares."""
