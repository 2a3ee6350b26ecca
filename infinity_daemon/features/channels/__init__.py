"""Channels: talking to agents, and approving their calls, from a chat app. `Channels` is the place to start."""
