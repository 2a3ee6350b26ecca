"""Reading a server's lists of tools and resources, page by page and with patience for what is wrong in them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp import Client
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

MAX_PAGES = 200
OPTIONAL_ANSWER_SECONDS = 3
"""How long to wait for an answer that we can do without."""


async def list_tools(client: Client) -> list[Any]:
    """Return the definitions of all tools as the server gave them, unchecked."""
    # Every server is asked, since some forget to declare that they have tools.
    try:
        pages = await _all_pages(client.list_tools)
    except MCPError as error:
        is_refusal = type(error) is MCPError  # Its subclasses are failures of the connection.
        if is_refusal and not client.server_capabilities.tools:
            return []
        raise
    return [tool.meta["given"] for page in pages for tool in page.tools]


async def has_resources(client: Client) -> bool:
    """Whether the server may have any resource. Some frameworks declare resources for every server."""
    if client.server_capabilities.resources is None:
        return False
    try:
        async with asyncio.timeout(OPTIONAL_ANSWER_SECONDS):
            page = await list_resources(client, None)
    except (TimeoutError, MCPError, ValueError):
        return True
    return bool(page["resources"] or page.get("nextCursor"))


async def list_resources(client: Client, cursor: str | None) -> dict[str, Any]:
    """Return one page of resources. The first page has the templates too."""
    page = as_json(await client.list_resources(cursor=cursor))
    if cursor is None:
        with suppress(MCPError):  # Many servers lack this method.
            for template_page in await _all_pages(client.list_resource_templates):
                page["resources"] += map(as_json, template_page.resource_templates)
    return page


async def _all_pages(get_page: Callable[..., Awaitable[Any]]) -> list[Any]:
    pages_by_cursor: dict[str | None, Any] = {}
    cursor = None
    # The last page has no cursor, like the first. A cursor that comes again ends the list too.
    while cursor not in pages_by_cursor:
        if len(pages_by_cursor) == MAX_PAGES:
            raise RuntimeError(f"its list has over {MAX_PAGES} pages.")
        page = await get_page(cursor=cursor)
        pages_by_cursor[cursor] = page
        cursor = page.next_cursor or None
    return list(pages_by_cursor.values())


async def keep_tools_unchecked(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Hide each tool's definition from the SDK, which would refuse a whole list for one bad tool. It is middleware."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    return result | {"tools": [_stand_in_for(tool) for tool in result["tools"]]}


def _stand_in_for(tool: Any) -> dict[str, Any]:
    """Return a valid definition that carries the given one, and has what the SDK needs to make a call's headers."""
    match tool:
        case {"name": str(name), "inputSchema": {"properties": dict(given_fields)}}:
            fields = {key: field for key, field in given_fields.items() if isinstance(field, dict)}
        case _:
            name = ""
            fields = {}
    return {"name": name, "inputSchema": {"type": "object", "properties": fields}, "_meta": {"given": tool}}


def as_json(value: BaseModel) -> dict[str, Any]:
    """Return one of the SDK's values as it is on the wire."""
    return value.model_dump(by_alias=True, exclude_none=True)
