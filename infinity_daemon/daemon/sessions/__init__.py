"""What the daemon gives a session: the user's rules, the workspace as the settings have it, and tool servers."""
