"""A search in place of a list, for a thread that has too many tools to be shown them all."""
