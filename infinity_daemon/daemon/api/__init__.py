"""The HTTP API, on the socket and on the console's port. docs/api.md is its reference."""
