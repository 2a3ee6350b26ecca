"""MCP servers as hosts of tools. Only `connection`, `stdio`, `http` and `oauth` import the SDK, which is slow."""
