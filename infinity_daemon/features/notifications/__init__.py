"""Notifications: telling the user, wherever they are, through a command or a URL."""
