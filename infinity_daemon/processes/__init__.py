"""Child processes: the supervisor that owns them, and starting one only when it is needed."""
