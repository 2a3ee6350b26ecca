"""Lets editors drive sessions by the Agent Client Protocol, as a client of the socket API. Start at `agent.serve`."""
