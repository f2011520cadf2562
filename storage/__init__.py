"""Checkpoints, the ledger and the thread lock."""
