"""The requests that read and change what agents remember."""

from typing import cast

from infinity_daemon.client.resources.base import Resource
from infinity_daemon.client.types import MemoryEntry, MemoryStatus


class MemoryResource(Resource):
    def memory(self) -> MemoryStatus:
        """Return the memory's index, as its text and as entries."""
        return cast(MemoryStatus, self._request("GET /v1/memory"))

    def remember(self, text: str) -> MemoryEntry:
        """Add an entry, unless there is one with that text. Raises LimitExceeded if the index is full."""
        return cast(MemoryEntry, self._request("POST /v1/memory", body={"text": text}))

    def forget(self, text: str) -> MemoryEntry:
        """Remove the one entry that holds a text, and return it. Raises NotFound, or Conflict if several do."""
        return cast(MemoryEntry, self._request("POST /v1/memory/forget", body={"text": text}))

    def edit_memory(self, original: str, edited: str) -> MemoryStatus:
        """Replace the index with an edit of `original`, its text from `memory`. Changes made since then are kept."""
        return cast(MemoryStatus, self._request("PATCH /v1/memory", body={"original": original, "edited": edited}))
