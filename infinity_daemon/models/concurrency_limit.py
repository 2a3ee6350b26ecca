"""A limit on the requests that run at once on one provider, shared so that a busy session cannot starve the others."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from infinity_daemon.core.ids import session_of
from infinity_daemon.models.base import Delta, ModelProvider, ModelRequest, ProviderWrapper, Reply


@dataclass(eq=False, slots=True)
class _Claim:
    """One request's claim to a slot."""

    session: str
    answers_a_person: bool
    admitted: asyncio.Event = field(default_factory=asyncio.Event)


class SharedProvider(ProviderWrapper):
    """A provider with `max_requests` slots, one for each request that runs.

    A free slot goes to a request that answers a person, and otherwise to the session that holds the fewest. A session
    that holds a slot takes the last one only to answer a person, so that another session can start at once.
    """

    def __init__(self, provider: ModelProvider, max_requests: int) -> None:
        self.provider = provider
        self.max_requests = max_requests
        self._slots_by_session: Counter[str] = Counter()
        self._waiting: list[_Claim] = []

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        claim = _Claim(session_of(request.thread_id), _answers_a_person(request))
        self._waiting.append(claim)
        try:
            self._fill_free_slots()
            await claim.admitted.wait()
            return await self.provider.complete(request, on_delta)
        finally:
            if claim.admitted.is_set():
                self._release_slot(claim.session)
            else:
                self._waiting.remove(claim)
            self._fill_free_slots()

    def _release_slot(self, session: str) -> None:
        self._slots_by_session[session] -= 1
        if not self._slots_by_session[session]:
            del self._slots_by_session[session]

    def _fill_free_slots(self) -> None:
        while self._waiting:
            claim = self._next_to_admit()
            if claim is None:
                return
            self._waiting.remove(claim)
            self._slots_by_session[claim.session] += 1
            claim.admitted.set()

    def _next_to_admit(self) -> _Claim | None:
        free_slots = self.max_requests - self._slots_by_session.total()
        if free_slots <= 0:
            return None
        candidates = self._waiting
        if free_slots == 1:
            candidates = [claim for claim in candidates if self._may_take_last_slot(claim)]
        return min(candidates, key=self._rank, default=None)

    def _may_take_last_slot(self, claim: _Claim) -> bool:
        return claim.answers_a_person or claim.session not in self._slots_by_session

    def _rank(self, claim: _Claim) -> tuple[bool, int]:
        """Return a claim's rank. The lowest goes first, and of equals the one that has waited longest."""
        return not claim.answers_a_person, self._slots_by_session[claim.session]


def _answers_a_person(request: ModelRequest) -> bool:
    # A request for a summary ends with a user message too, but no person wrote that.
    return request.messages[-1].role == "user" and not request.is_summary
