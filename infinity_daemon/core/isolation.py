"""A child that works in a private copy of its parent's folder.

It makes two calls of its own, which no model sees: one before its first round, for the copy, and one after its last,
for the merge. They are ordinary calls, so they outlast a crash and run on the node that has the folder.
"""

from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import CallResult, ToolResult
from infinity_daemon.core.messages import Briefing
from infinity_daemon.core.thread import COPY_CALL, Thread

MERGE_CALL = "merge_copy"
"""Like `COPY_CALL`, the id of a call and the name of its tool."""


def is_isolated(thread: Thread) -> bool:
    return COPY_CALL in thread.calls or COPY_CALL in thread.program_results


def opening_records(call_id: str, **arguments: object) -> tuple[r.Record, ...]:
    return (
        r.ProgramCall(call=call_id, tool=call_id, arguments=arguments),
        r.CallState(call=call_id, stage="deferred", unplanned=True),
    )


def started_text(child_id: str) -> str:
    return f"Started the child thread {child_id}. Its report will arrive as an event."


def take_copy(d: Decision, result: ToolResult) -> None:
    """Let the child begin, and its parent go on. Until now, the parent could have changed what was being copied."""
    d.record(Briefing(text=result.text, at=d.now))
    text = f"{started_text(d.thread.id)} Its changes are merged into your files when it closes."
    d.send(parent_of(d.thread.id) or "", CallResult(call=d.thread.origin or "", result=ToolResult(text=text)))


def why_no_copy(thread: Thread) -> str | None:
    result = thread.program_results.get(COPY_CALL)
    if result is None or not result.error:
        return None
    return f"No private copy of the folder could be made. {result.text.removeprefix('Error: ')}"


def awaits_merge(d: Decision, hold: r.Held) -> bool:
    """Return whether a closing child has yet to deal with its copy, and see that it does."""
    thread = d.thread
    if not is_isolated(thread) or MERGE_CALL in thread.program_results:
        return False
    if MERGE_CALL not in thread.calls:
        for record in opening_records(MERGE_CALL, has_finished=not (hold.stopped or hold.error)):
            d.record(record)
    return True


def with_merge(thread: Thread, report: str | None) -> str | None:
    """Return a child's report, with what has become of its changes."""
    result = thread.program_results.get(MERGE_CALL)
    if result is None or why_no_copy(thread):
        return report
    return f"{report or ''}\n\n{result.text}".strip()
