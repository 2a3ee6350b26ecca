"""What the system prompt says of a session's folder, the user's time zone and the AGENTS.md files that apply."""
