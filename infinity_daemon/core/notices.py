"""What someone who is not watching should be told of a commit."""

from collections.abc import Iterator, Sequence

from infinity_daemon.core import records as r
from infinity_daemon.core.ids import prompt_id, session_of
from infinity_daemon.core.messages import Assistant
from infinity_daemon.core.spend import day_of
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clip

LONGEST_NOTICE = 1_500


def notices(thread: Thread, records: Sequence[r.Record]) -> Iterator[r.Notice]:
    """`records` are those of the commit so far, which the thread has applied."""

    def notice(about: r.About, text: str, id: str) -> r.Notice:
        return r.Notice(about=about, text=clip(text, LONGEST_NOTICE), id=id)

    for seq, record in enumerate(records, thread.seq - len(records) + 1):
        here = prompt_id(thread.id, seq)
        match record:
            case r.CallState(question=question) if question and record.prompt == here:
                yield notice("needs_input", question.text, here)
            case r.Held(why="paused") if record is thread.hold:
                # All threads of a session reach one limit together.
                id = f"{session_of(thread.id)} paused {record.until or max(thread.turn, thread.spend.turn)}"
                yield notice("paused", record.reason or "", id)
            case r.Held(why="parked") if record is thread.hold:
                id = f"{session_of(thread.id)} parked {thread.spend.usage.input_tokens} {thread.turn}"
                yield notice("paused", f"It is waiting for its provider. {record.reason}", id)
            case r.Held(why="failed") if record is thread.hold:
                alike = f"{session_of(thread.id)} failed {day_of(thread.updated)}"  # Event threads fail together.
                yield notice("failed", record.reason or "", alike if thread.is_child else here)
            case Assistant(calls=()) if not thread.is_child and _is_done(thread):
                yield notice("finished", record.text, here)


def _is_done(thread: Thread) -> bool:
    helpers = any(not child.for_event for child in thread.children.values())
    return not (thread.needs_reply or helpers or any(call.is_running for call in thread.calls.values()))
