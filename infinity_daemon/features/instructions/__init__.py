"""What the system prompt says of a session's folder, the user's time zone and the project's AGENTS.md."""
