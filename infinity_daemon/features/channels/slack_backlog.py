"""`Backlog`: the messages that Slack has had for the bot since some time, read from its conversations' histories."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.features.channels.service import Refused, Trouble

logger = logging.getLogger(__name__)
Message = dict[str, Any]
OVERLAP_SECONDS = 60
"""How much earlier a reading starts, since Slack's clock may differ from ours. A repeat is known by its id."""
THREAD_SECONDS = 30 * DAY_SECONDS
"""A reply is looked for in the threads that began at most this long before."""
PAGE_SIZE = 200


class Backlog:
    def __init__(self, call: Callable[..., Awaitable[dict[str, Any]]], since: float | None) -> None:
        """`since` is the time to catch up from. It is None for a new bot, which reads no earlier messages."""
        self._call = call
        self._since = since

    async def read(self, now: float) -> list[Message]:
        """Return the messages since the last reading, oldest first, as events have them."""
        messages = []
        if self._since is not None:
            types = "im,public_channel,private_channel"
            async for conversation in self._pages("users.conversations", "channels", types=types):
                place = {"channel": conversation["id"], "channel_type": "im" if conversation.get("is_im") else ""}
                try:
                    found = await self._messages_in(conversation["id"], self._since - OVERLAP_SECONDS)
                except (Refused, Trouble) as error:
                    if isinstance(error, Trouble) and not error.needs_user:
                        raise
                    # One that can never be read must not hold up the others.
                    logger.warning("Slack: the history of %s cannot be read. %s", conversation["id"], error)
                    continue
                messages += [message | place for message in found]
        self._since = now
        return sorted(messages, key=lambda message: float(message["ts"]))

    async def _messages_in(self, channel: str, since: float) -> list[Message]:
        messages = []
        oldest = f"{max(since - THREAD_SECONDS, 0):.6f}"
        async for message in self._pages("conversations.history", "messages", channel=channel, oldest=oldest):
            messages.append(message)
            if float(message.get("latest_reply", 0)) > since:
                replies = self._pages("conversations.replies", "messages", channel=channel, ts=message["ts"])
                messages += [reply async for reply in replies]
        return [message for message in messages if float(message["ts"]) > since]

    async def _pages(self, method: str, key: str, **fields: str) -> AsyncIterator[Message]:
        while True:
            try:
                page = await self._call(method, limit=PAGE_SIZE, **fields)
            except Trouble as trouble:
                if not trouble.wait_seconds:
                    raise
                await asyncio.sleep(trouble.wait_seconds)  # To start over would meet the same limit again.
                continue
            for item in page[key]:
                yield item
            fields["cursor"] = page.get("response_metadata", {}).get("next_cursor", "")
            if not fields["cursor"]:
                return
