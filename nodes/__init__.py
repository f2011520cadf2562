"""One file per node, and the work that the nodes share."""
