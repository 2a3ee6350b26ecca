"""Tools that wake a thread from inside this process, so that waiting needs no other."""
