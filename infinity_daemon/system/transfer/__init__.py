"""Whole sessions: fork, export, import and prune. They work on any store, beside a running system."""
