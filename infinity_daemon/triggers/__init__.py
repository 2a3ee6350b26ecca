"""Triggers: tools that wake a thread from inside the daemon, so that waiting needs no other process."""
