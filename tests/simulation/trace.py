"""What happened in a run, for a person to read."""

import re
import traceback
from collections import Counter

from infinity_daemon.core import records as r
from infinity_daemon.core.inputs import InputMessage
from infinity_daemon.core.messages import Assistant, Event
from infinity_daemon.stores.lines import decode_line


def render(world):
    start = world.trace[0][0]
    lines = (f"{at - start:10.3f}  {what} {' '.join(map(_show, details))}" for at, what, details in world.trace)
    return re.sub(r"\.\d+\.draft|( word| long){2,}", "", "\n".join(lines))


def _show(detail):
    match detail:
        case bytes():
            commit = decode_line(detail)
            records = "".join(f"\n{'':14}{seq:4} {_brief(record)}" for seq, record in commit.numbered())
            return " ".join(commit.inputs) + records
        case InputMessage():
            return f"to {detail.thread_id} as {detail.id}: {_brief(detail.content)}"
        case BaseException():
            return "".join(traceback.format_exception(detail))
    return str(detail)


def _brief(value):
    fields = value.model_dump_json(exclude={"kind", "usage", "turn", "spend", "host", "model", "reasoning"})
    return f"{value.kind} {re.sub('( word| long){2,}', '', fields)[1:-1].replace(chr(34), '')[:300]}"


def features(logs):
    """What the engine did, as the logs tell it."""
    counts = Counter()
    for log in logs.values():
        counts.update(f"held: {held.why}" for held in log.all(r.Held))
        counts.update(f"call: {state.stage}" for state in log.all(r.CallState))
        counts.update(f"queued: {queued.lane}" for queued in log.all(r.Queued))
        counts.update(f"event: from {event.source}" for event in log.all(Event))
        counts.update(f"run: {run.outcome}" for run in log.all(r.RunEnded))
        counts.update(f"run: {run.cause}" for run in log.all(r.RunEnded) if "<" not in run.cause)
        for change in log.all(r.JobChanged):
            counts["job: notes"] += change.notes is not None
            if change.is_news:
                counts["incident: began" if change.troubles else "incident: ended"] += 1
        for child in log.all(r.Child):
            counts[
                "child: " + ("cancelled" if child.cancelled else "for an event" if child.for_event else "spawned")
            ] += 1
        for reply in log.all(Assistant):
            counts.update(f"model calls: {call.name}" for call in reply.calls)
            counts["model: parallel calls"] += len(reply.calls) > 1
        counts["event: from a schedule"] += sum("schedule is due" in event.text for event in log.all(Event))
    return counts
