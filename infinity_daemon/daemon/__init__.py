"""The service: a local agent system with settings, tool servers and a socket API around it."""
