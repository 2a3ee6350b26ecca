"""MCP servers as hosts of tools. The SDK is slow to load, so nothing that `host` imports at once may need it."""
