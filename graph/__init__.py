"""The wiring of the nodes, and the one path by which they run."""
