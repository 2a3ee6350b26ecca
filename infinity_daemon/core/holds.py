"""The holds of a thread, as one table.

A hold stops a thread's rounds. A `Held` record sets one, in place of any other, and a `Released` record lifts it.
A hold that has an `until` also lifts by itself at that time.
"""

from dataclasses import dataclass
from typing import Literal

Why = Literal["retry", "parked", "paused", "failed", "stopped", "closing", "closed"]

Cause = Literal["message", "queued message", "resume", "interrupt", "event"]
"""What can lift a hold. A "queued message" came during the round that led to the hold, and gets a try of its own."""


@dataclass(frozen=True, slots=True)
class HoldRules:
    lifted_by: tuple[Cause, ...] = ()
    starts_event_threads: bool = False
    """True if events still get their threads, since the trouble is this thread's own."""
    allows_summary: bool = False
    """True if a compaction that the user asks for is made all the same."""
    is_final: bool = False


HOLDS: dict[Why, HoldRules] = {
    # The provider has trouble, and is tried again in seconds.
    "retry": HoldRules(lifted_by=("message", "resume", "interrupt"), starts_event_threads=True),
    # The same, with a wait that is long enough to be shown to the user.
    "parked": HoldRules(lifted_by=("message", "resume", "interrupt"), starts_event_threads=True),
    # A budget is spent, or the thread was imported. Events queue.
    "paused": HoldRules(lifted_by=("message", "queued message", "resume")),
    # A round failed, and trying again would not help. An event lifts it, so that one failure ends no subscription.
    "failed": HoldRules(
        lifted_by=("message", "queued message", "resume", "event"), starts_event_threads=True, allows_summary=True
    ),
    # The user has stopped a root. All its work is cancelled, so there is nothing for "resume" to take up.
    "stopped": HoldRules(lifted_by=("message",), allows_summary=True),
    # A child waits for its own children to end.
    "closing": HoldRules(is_final=True),
    "closed": HoldRules(is_final=True),
}
