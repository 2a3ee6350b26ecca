"""An MCP server on the SDK, which speaks protocol 2026-07-28. As a program, it serves standard input and output."""

import asyncio
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel


class Consent(BaseModel):
    sure: bool


def confirm(what: str):
    return Elicit(f"Wipe {what}?", Consent)


def make():
    server, state = MCPServer("newer", log_level="ERROR"), {"note": "first"}
    server.cancelled = asyncio.Event()

    @server.resource("memo://note")
    def note() -> str:
        return state["note"]

    @server.resource("memo://day/{date}")
    def day(date: str) -> str:
        return date

    @server.tool()
    async def write(text: str, context: Context) -> str:
        state["note"] = text
        await context.notify_resource_updated("memo://note")
        return "done"

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(day, name="fresh")
        await context.notify_tools_changed()
        return "done"

    @server.tool()
    async def wipe(what: str, consent: Annotated[Consent, Resolve(confirm)]) -> str:
        return f"{what}: {consent.sure}"

    @server.tool()
    async def hang(context: Context) -> str:
        try:
            await context.report_progress(1, 2, "half")
            await asyncio.Event().wait()
        finally:
            server.cancelled.set()

    return server


if __name__ == "__main__":
    make().run()
