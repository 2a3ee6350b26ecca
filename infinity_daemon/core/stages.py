"""The stages of a call, as one table.

A reply opens a call at "approval". The same commit moves it on, unless it really has to wait for the user. From then
on, each `CallState` record puts the call at a stage, and `Decision.move` refuses a move that the table lacks.

    approval ──► started ──► accepted ──► unknown
       │            ▲ │         │ │          │
       │            └─┼─────────┘ │          │     A call that is safe to repeat goes back to "started" when it is lost.
       ├──► asleep    ▼           ▼          ▼
       └────────────►      subscribed

A call that only one node may run is "deferred" before "approval" and before "started", until that node takes it up.
Every stage can also end in "closed", which removes the call from its thread.
"""

from dataclasses import dataclass
from typing import Literal

Stage = Literal["deferred", "approval", "started", "accepted", "asleep", "subscribed", "unknown", "closed"]


@dataclass(frozen=True, slots=True)
class StageRules:
    moves_to: tuple[Stage, ...]
    """The other stages that can follow, apart from "closed"."""
    is_running: bool = False
    """True if a tool is at work on the call."""
    takes_result: bool = False
    """True if a result is still welcome. At any other stage, one is a repeat."""
    tool_knows: bool = False
    """True if the tool may have heard of the call, and so is told when it is cancelled."""


STAGES: dict[Stage, StageRules] = {
    # The call waits for its node, and nothing of it runs meanwhile.
    "deferred": StageRules(moves_to=("approval", "started")),
    # The call waits for the user. Built-in tools go straight from here to "asleep" or "subscribed".
    "approval": StageRules(moves_to=("deferred", "started", "asleep", "subscribed")),
    # This is stored before any of the tool's code runs, so a crash can never hide a call that may have had an effect.
    "started": StageRules(
        moves_to=("deferred", "accepted", "subscribed", "unknown"), is_running=True, takes_result=True, tool_knows=True
    ),
    # The tool has taken the call, and its result will come as an input.
    "accepted": StageRules(
        moves_to=("deferred", "started", "subscribed", "unknown"), is_running=True, takes_result=True, tool_knows=True
    ),
    # A built-in sleep, which its deadline or any message ends.
    "asleep": StageRules(moves_to=()),
    # The call has its result, and events follow.
    "subscribed": StageRules(moves_to=(), tool_knows=True),
    # The model has been told "outcome unknown". A result that still comes reaches it as an event.
    "unknown": StageRules(moves_to=("subscribed",), takes_result=True, tool_knows=True),
    "closed": StageRules(moves_to=()),
}


def can_move(before: Stage, after: Stage) -> bool:
    return after in (before, "closed") or after in STAGES[before].moves_to
