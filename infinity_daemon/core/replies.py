"""What the end of a round does to a thread: a reply opens its calls, and trouble sets a hold."""

import zlib

from infinity_daemon.core import calls, children
from infinity_daemon.core import outcomes as o
from infinity_daemon.core import records as r
from infinity_daemon.core.builtins import BuiltinCall, run_builtin
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import JobTrouble
from infinity_daemon.core.spend import DAY_SECONDS

MAX_BROKEN_REPLIES = 5
LONGEST_RETRY_SECONDS = 20
"""A longer wait for the provider is "parked", which the user is shown."""
LONGEST_BACKOFF_SECONDS = 900
LONGEST_WAIT_SECONDS = 31 * DAY_SECONDS


def end_round(d: Decision, outcome: o.RoundOutcome) -> None:
    d.in_round = False
    match outcome:
        case o.Replied():
            _take_reply(d, outcome)
        case o.Rewritten():
            d.record(outcome.record or r.SummaryWanted(wanted=False))
        case _ if d.thread.hold:
            # Only a summary is made under a hold. A new hold would replace that one, and lift a stop when it ends.
            d.record(r.SummaryWanted(wanted=False))
        case o.ModelUnavailable():
            _back_off(d, outcome)
        case o.ModelRefused() if d.thread.is_unattended:
            # Nobody is there to send a message, and to fail would use up one event after another.
            _back_off(d, o.ModelUnavailable(outcome.request_seq, outcome.reason))
        case o.ModelRefused():
            children.fail(d, outcome.reason)
        case o.Halted(hold=r.Held(why="failed", reason=reason)):
            children.fail(d, reason or "")
        case o.Halted():
            _hold(d, outcome.hold)


def _take_reply(d: Decision, outcome: o.Replied) -> None:
    thread = d.thread
    for bulletin in outcome.bulletins:
        d.record(bulletin)
    d.record(outcome.message)
    reply_seq = thread.seq
    other_threads = outcome.open_threads - len(thread.children)
    for made, plan in zip(outcome.message.calls, outcome.plans, strict=True):
        call = thread.calls[made.id]
        if plan.builtin:
            if plan.arguments is not None:
                d.move(call, call.stage, arguments=plan.arguments)
            run_builtin(BuiltinCall(d, call, reply_seq, other_threads))
        else:
            calls.open_call(d, call, plan)


def _back_off(d: Decision, trouble: o.ModelUnavailable) -> None:
    """Hold the thread for twice as long as the last time, or for as long as the provider asks."""
    thread = d.thread
    if trouble.broken_reply and thread.broken_replies + 1 >= MAX_BROKEN_REPLIES:
        children.fail(d, f"{trouble.reason} That happened {MAX_BROKEN_REPLIES} times in a row.")
        return
    doubled = 2.0 ** min(thread.failures - 1, 20)
    spread = 1 + zlib.crc32(thread.id.encode()) % 100 / 400  # Threads that failed together do not retry together.
    backoff = min(doubled, LONGEST_BACKOFF_SECONDS) * spread
    asked = min(trouble.retry_after_seconds or 0, LONGEST_WAIT_SECONDS)
    seconds = max(backoff, asked)
    hold = r.Held(
        why="retry" if seconds <= LONGEST_RETRY_SECONDS else "parked",
        reason=trouble.reason,
        until=round(d.now + seconds, 3),
        broken_reply=trouble.broken_reply,
    )
    _hold(d, hold)


def _hold(d: Decision, hold: r.Held) -> None:
    """Set a hold. A run that has to wait for long is its job's trouble, which the job's thread tells of."""
    thread = d.thread
    d.record(hold)
    parent = parent_of(thread.id)
    if thread.is_run and parent and thread.origin and hold.why in ("parked", "paused"):
        d.send(parent, JobTrouble(call=thread.origin, source="run", reason=f"A run has to wait. {hold.reason}"))
