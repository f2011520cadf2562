"""What happens to one tool call: it is judged, run inside its middleware, and given one truthful result."""
