"""Where the daemon keeps its sessions, as `[store]` decides, and checking and repairing that."""
