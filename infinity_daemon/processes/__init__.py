"""Child processes: their groups, the supervisor of servers, and a child for work that must not hurt its parent."""
