"""What a session runs with: the rules of the user, and its tool servers."""
