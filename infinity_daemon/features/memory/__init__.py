"""What agents remember across sessions, as a folder of Markdown that the user can edit."""
