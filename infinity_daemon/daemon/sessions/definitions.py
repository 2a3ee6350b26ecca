"""What a server's definitions must keep to, and how they become bytes and tools."""

import asyncio
import hashlib
import json
import logging
from typing import Any

from infinity_daemon.errors import InfinityError, LimitExceeded
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.host import ToolHost

MAX_TOOLS = 1_000
MAX_DEFINITIONS_BYTES = 2**20

logger = logging.getLogger(__name__)


def digest_of(value: Any) -> str:
    """Return a name for a JSON value, from which the value cannot be read."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def check_size(host: ToolHost, definitions: Any) -> None:
    """Raise LimitExceeded if the definitions are too large to be stored."""
    if len(json.dumps(definitions)) > MAX_DEFINITIONS_BYTES:
        raise _too_many(host)


async def build_tools(host: ToolHost, definitions: Any) -> list[Tool]:
    """Return the host's tools for these definitions. Raises an InfinityError if they are invalid or too many."""
    check_size(host, definitions)
    tools = await asyncio.to_thread(host.tools, definitions)  # Off the event loop, as this compiles every schema.
    if len(tools) > MAX_TOOLS:
        raise _too_many(host)
    return tools


def describe_fetch_failure(host: ToolHost, error: Exception) -> str:
    """Log why a server gave no definitions, and return that as a warning for its sessions."""
    is_expected = isinstance(error, InfinityError)
    logger.warning("%s", error, exc_info=not is_expected)
    if is_expected:
        return str(error)
    return f"{host.name} failed: {error!r}"


def _too_many(host: ToolHost) -> LimitExceeded:
    return LimitExceeded(f"{host.name} is left out: it has over {MAX_TOOLS:,} tools, or over 1 MB of them.")
