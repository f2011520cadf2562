"""Tries to break the promises: with kills, races, erratic callers and recorded traffic."""
