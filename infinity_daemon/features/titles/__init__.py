"""`set_title`: a session's name in the user's list."""
