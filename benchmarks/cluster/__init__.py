"""PostgreSQL, Redis and Aegra workers on loopback, with faults thrown at them and their throughput measured."""
