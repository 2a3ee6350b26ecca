"""`ChannelHost`: what channels need from the program that they run in."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from infinity_daemon.features.jobs.steering import JobSteering


class ModelChoices(Protocol):
    def names(self) -> list[str]: ...

    def default(self) -> str: ...

    async def check(self, name: str) -> str:
        """Return the name, or raise BadInput if that model cannot be used."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelHost:
    read_variable: Callable[[str], str | None] = os.environ.get
    models: ModelChoices | None = None
    jobs: JobSteering | None = None
    link_to: Callable[[str], str | None] = lambda thread_id: None
    """Returns the address of a thread's page, if one can be reached from elsewhere."""
    connects: bool = True
    """False on a node that only adds to the outbox, for another to send."""
