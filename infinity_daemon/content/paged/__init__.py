"""The work of the child process that reads documents. `excerpts.py` is the way in."""
