"""Reading a server's lists of tools and resources, page by page and with patience for what is wrong in them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp import Client
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

MAX_PAGES = 200
GLANCE_SECONDS = 3
"""For an answer that we can do without."""


async def tools(client: Client) -> list[Any]:
    try:
        pages = await _pages(client.list_tools)
    except MCPError as error:  # It is asked in any case, since some servers forget to declare their tools.
        if type(error) is not MCPError or client.server_capabilities.tools:
            raise
        return []
    return [tool.meta["given"] for page in pages for tool in page.tools]


async def has_resources(client: Client) -> bool:
    """Some frameworks declare resources for every server."""
    if client.server_capabilities.resources is None:
        return False
    with suppress(TimeoutError, MCPError, ValueError):
        async with asyncio.timeout(GLANCE_SECONDS):
            page = await resources(client, None)
        return bool(page["resources"] or page.get("nextCursor"))
    return True


async def _pages(get: Callable[..., Awaitable[Any]]) -> list[Any]:
    pages, cursor = dict[str | None, Any](), None
    while cursor not in pages:
        if len(pages) == MAX_PAGES:
            raise RuntimeError(f"its list has over {MAX_PAGES} pages.")
        page = pages[cursor] = await get(cursor=cursor)
        cursor = page.next_cursor or None
    return list(pages.values())


async def resources(client: Client, cursor: str | None) -> dict[str, Any]:
    """One page. The first has the templates too."""
    page = as_json(await client.list_resources(cursor=cursor))
    if cursor is None:
        with suppress(MCPError):  # Many servers lack this method.
            pages = await _pages(client.list_resource_templates)
            page["resources"] += [as_json(template) for one in pages for template in one.resource_templates]
    return page


async def keep_tools_unchecked(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """The SDK would refuse a whole list for one bad tool. It gets only what it needs to make a call's headers."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result

    def stand_in(tool: Any) -> dict[str, Any]:
        match tool:
            case {"name": str(name), "inputSchema": {"properties": dict(fields)}}:
                fields = {key: field for key, field in fields.items() if isinstance(field, dict)}
            case _:
                name, fields = "", {}
        return {"name": name, "inputSchema": {"type": "object", "properties": fields}, "_meta": {"given": tool}}

    return result | {"tools": [stand_in(tool) for tool in result["tools"]]}


def as_json(value: BaseModel) -> dict[str, Any]:
    return value.model_dump(by_alias=True, exclude_none=True)
