"""`Incidents`: where a trigger says that it cannot work, and that it works again.

An incident is told once when it begins and once when it is over, both to the subscribing thread and to the user. An
open incident is stored, so that a restart neither repeats its beginning nor forgets to tell of its end.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel

from infinity_daemon.core.inputs import CallEvent, ToolResult
from infinity_daemon.core.records import About
from infinity_daemon.core.values import clean
from infinity_daemon.errors import InfinityError
from infinity_daemon.system.base import System
from infinity_daemon.tools.base import addressed, new_id

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Trigger:
    """The subscription that an incident is about."""

    thread_id: str
    call_id: str
    title: str
    """The subject of a sentence about it, such as "The watch on inbox"."""


class Incident(BaseModel):
    """A stretch of time in which one trigger cannot work."""

    id: str
    text: str
    is_told: bool = False


class Incidents:
    """The open incidents of all triggers.

    `begin` and `end` raise nothing, and cost nothing when there is no news. So a trigger calls one of them after every
    attempt at its work, and what could not be told is told then.
    """

    def __init__(self, system: System) -> None:
        self._system = system
        self._stored = system.values("incidents")
        self._by_call: dict[str, Incident | None] = {}
        """The open incident of each trigger that has reported since the start. None means that it works."""

    @property
    def warnings(self) -> list[str]:
        """A sentence for each open incident."""
        return [incident.text for incident in self._by_call.values() if incident]

    async def begin(self, trigger: Trigger, reason: str) -> None:
        """Report that the trigger cannot work just now. `reason` names the cause and the cure, in whole sentences."""
        incident = await self._open_incident(trigger.call_id)
        if incident is None:
            incident = Incident(id=new_id(), text=clean(f"{trigger.title} is not working. {reason}"))
            self._by_call[trigger.call_id] = incident
            log.warning("%s", incident.text)
        if incident.is_told:
            return
        # The id is stored first, so that telling it again after a crash is known for a repeat.
        await self._store(trigger.call_id, incident)
        with suppress(InfinityError):
            text = f"{incident.text} It stays in place, and will say when it works again."
            await self._tell(trigger, text, about="failed", id=f"{incident.id} began")
            incident.is_told = True
            await self._store(trigger.call_id, incident)

    async def end(self, trigger: Trigger) -> None:
        """Report that the trigger works."""
        incident = await self._open_incident(trigger.call_id)
        if incident is None:
            return
        with suppress(InfinityError):
            await self._tell(trigger, f"{trigger.title} works again.", about="message", id=f"{incident.id} ended")
            await self.forget(trigger.call_id)

    async def report_gap(self, trigger: Trigger, reason: str) -> None:
        """Report trouble that is over by the time it is found. Raises an InfinityError if that cannot be stored."""
        text = f"{trigger.title} goes on, but may have missed something. {reason}"
        await self._tell(trigger, text, about="failed", id=new_id())

    async def forget(self, call_id: str) -> None:
        """Drop a trigger's incident without a word, as when its subscription is cancelled."""
        with suppress(InfinityError):
            await self._stored.delete(call_id)
        self._by_call.pop(call_id, None)

    async def _tell(self, trigger: Trigger, text: str, *, about: About, id: str) -> None:
        result = ToolResult(text=text, error=about == "failed")
        await self._system.notify(about, result.text, thread_id=trigger.thread_id, id=id)
        event = CallEvent(call=trigger.call_id, result=result, associative=True)
        await self._system.send(addressed(trigger.thread_id, event, id))

    async def _open_incident(self, call_id: str) -> Incident | None:
        if call_id not in self._by_call:
            stored = await self._read(call_id)
            self._by_call.setdefault(call_id, stored)
        return self._by_call[call_id]

    async def _read(self, call_id: str) -> Incident | None:
        try:
            return Incident.model_validate_json(await self._stored.get(call_id) or b"")
        except (InfinityError, ValueError):
            return None

    async def _store(self, call_id: str, incident: Incident) -> None:
        # The disk may be the very trouble. At worst, the incident is told again after a restart.
        with suppress(InfinityError):
            await self._stored.set(call_id, incident.model_dump_json().encode())
