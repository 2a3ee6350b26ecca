"""The workspace: tools for the files and commands of a session's folder, which run in the system's own process."""
