"""`salvage`: makes a log that a thread can go on from, out of the bytes of a damaged one. It does no I/O.

Every commit that can be read is kept under its own numbers, since children and clients refer to those. Gaps take the
place of the rest. One new commit then ends what the thread might wait for in vain, and tells the model.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from infinity_daemon.core import calls, decide, wording
from infinity_daemon.core import records as r
from infinity_daemon.core.children import first_records
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import child_number, parent_of
from infinity_daemon.core.inputs import Ended, InputMessage, Spawn, ToolResult
from infinity_daemon.core.job_values import OpenRun
from infinity_daemon.core.messages import Assistant, Event, User
from infinity_daemon.core.runs import open_run
from infinity_daemon.core.session_info import METADATA_KEYS
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clean
from infinity_daemon.stores.lines import BadLine, decode_line

WIDEST_GAP_RECORDS = 100_000
LOOK_AHEAD_COMMITS = 10
LOST_END_RECORDS = 1_000
"""How many records a lost end may have had. Their numbers are not used again."""
NOTICE = (
    "This thread's log was damaged and has been repaired, and part of the conversation is lost. You may have made "
    "calls that are no longer shown, so check before you repeat any. A subscription or schedule may have ended."
)
_START_OF_A_COMMIT = re.compile(rb'\0+|(?=\{"seq":)')

Log = Sequence[r.Commit]
Content = TypeVar("Content", Spawn, Ended)


class Salvaged(NamedTuple):
    commits: list[r.Commit]
    is_whole: bool
    """True if no record was lost."""


def salvage(
    thread_id: str, data: bytes, relatives: Mapping[str, Log], metadata: dict[str, Any], now: float
) -> Salvaged:
    """Return the new log. `relatives` has the readable commits of the parent and the children, by thread id.

    `metadata` is used for the keys that the thread has lost.
    """
    readable = readable_commits(data)
    parent_log = relatives.get(parent_of(thread_id) or "", ())
    children = {id: log for id, log in relatives.items() if parent_of(id) == thread_id and log[0].is_first}

    commits = [_first_commit(thread_id, readable, _sent(parent_log, thread_id, Spawn), now)]
    is_whole = commits[0] in readable
    for commit in _in_order(readable, after=commits[0].last):
        if commit.seq > commits[-1].last + 1:
            commits.append(_gap(commits[-1].last + 1, commit.seq, commit.at))
            is_whole = False
        commits.append(_without_reasoning(commit))

    # A child's numbers run on from its parent's, so it shows how far the log once went.
    end = commits[-1].last
    known_end = max([end, *(log[0].seq - 1 for log in children.values())])
    if known_end > end or not _ends_with(data, end):
        commits.append(_gap(end + 1, known_end + LOST_END_RECORDS, commits[-1].at))
        is_whole = False

    d = Decision(fold(thread_id, commits), max(now, commits[-1].at), Limits())
    d.in_round = False
    if missing := {key: value for key, value in metadata.items() if key not in d.thread.metadata}:
        d.record(r.MetadataChanged(values=missing))
    records = [record for commit in commits for record in commit.records]
    _set_aside_jobs_without_settings(d, records)
    _settle_children(d, records, children, with_logs=relatives.keys())
    _lift_stale_hold(d, records)
    if not is_whole:
        _mark_calls_unknown(d, records)
        has_only_jobs = d.thread.jobs and d.thread.opening is None  # It has no conversation that could be told.
        if not d.thread.is_closed and not d.thread.calls_at("asleep") and not has_only_jobs:
            d.arrive("event", Event(source="result", call="repair", tool="repair", text=NOTICE, at=d.now))
    if last_commit := decide.finish(d):
        commits.append(last_commit)
    return Salvaged(commits, is_whole)


def fold(thread_id: str, commits: Iterable[r.Commit]) -> Thread:
    thread = Thread(thread_id)
    for commit in commits:
        thread.replay(commit)
    return thread


def awaited_children(thread: Thread) -> set[str]:
    """Return the open children that must have a log, since nothing that is on its way would make one."""
    owed = {item.message.thread_id for item in thread.outbox.values() if isinstance(item, r.Deliver)}
    return thread.children.keys() - owed


# Reading what is left


def readable_commits(data: bytes) -> list[r.Commit]:
    commits = []
    for line in data.removeprefix(codecs.BOM_UTF8).split(b"\n"):
        # Two commits may have fused into one line, or a run of zeros may have swallowed a newline.
        commits += _decode([line]) or _decode(_START_OF_A_COMMIT.split(line))
    return commits


def _decode(lines: Iterable[bytes]) -> list[r.Commit]:
    commits = []
    for line in lines:
        with suppress(BadLine):
            commits.append(decode_line(line))
    return commits


def readable_settings(data: bytes) -> dict[str, Any]:
    """Return the session's folder and model as metadata, as far as they can be made out in a damaged first line."""
    before_any_message = data.partition(b'"kind":"user"')[0]
    metadata = {}
    for key in (METADATA_KEYS["folder"], METADATA_KEYS["model"]):
        for value in re.findall(rb'"%b":("(?:[^"\\]|\\.)*")' % key.encode(), before_any_message):
            with suppress(ValueError):
                metadata[key] = clean(json.loads(value.decode()))
    return metadata


def _ends_with(data: bytes, seq: int) -> bool:
    """Return whether a log's last whole line ends with that record, so that nothing is lost after it."""
    last_line = data.rpartition(b"\n")[0].rstrip().rpartition(b"\n")[2]
    last = _decode([last_line]) or _decode(_START_OF_A_COMMIT.split(last_line)[-1:])
    return bool(last) and last[0].last == seq


def _sent(log: Log, thread_id: str, kind: type[Content]) -> Content | None:
    """Return the first input of that kind which a log has sent to that thread."""
    for commit in log:
        for record in commit.records:
            if isinstance(record, r.Deliver) and record.message.thread_id == thread_id:
                content = record.message.content
                if isinstance(content, kind):
                    return content
    return None


# Putting it in order


def _first_commit(thread_id: str, readable: Log, spawn: Spawn | None, now: float) -> r.Commit:
    """Return the commit that the thread began with, or one in its place. A parent's log tells how its child began."""
    is_child = parent_of(thread_id) is not None
    seq = 1
    if spawn:
        seq = spawn.base + 1
    elif is_child and readable:
        earliest = min(readable, key=lambda commit: commit.seq)
        seq = earliest.seq if earliest.is_first else max(earliest.seq - 1, 1)
    for commit in readable:
        if commit.is_first and commit.seq == seq:
            return commit

    at = readable[0].at if readable else now
    if spawn:
        return r.Commit(seq=seq, at=at, records=first_records(spawn))
    if is_child:
        return r.Commit(seq=seq, at=at, records=(r.Created(format=r.FORMAT, keep_from=seq, call="lost"),))
    return r.Commit(seq=seq, at=at, records=(r.Created(format=r.FORMAT),))


def _in_order(readable: Log, after: int) -> Iterator[r.Commit]:
    """Yield the commits that follow a record, without repeats, and without strays whose number is damaged.

    A line of format 1 has no checksum, so only the lines after it can show that its number is too high.
    """
    for place, commit in enumerate(readable, 1):
        following = readable[place : place + LOOK_AHEAD_COMMITS]
        is_stray = any(after < other.seq < commit.seq for other in following)
        if after < commit.seq <= after + WIDEST_GAP_RECORDS and not is_stray and not commit.is_first:
            yield commit
            after = commit.last


def _gap(start: int, stop: int, at: float) -> r.Commit:
    return r.Commit(seq=start, at=at, records=(r.Gap(),) * (stop - start))


def _without_reasoning(commit: r.Commit) -> r.Commit:
    """Drop what the provider wants back with its replies, since that may be signed for the history as it was."""
    records = [
        record.model_copy(update={"reasoning": None}) if isinstance(record, Assistant) else record
        for record in commit.records
    ]
    return commit.model_copy(update={"records": tuple(records)})


# Ending what the thread might wait for in vain


def _settle_children(d: Decision, records: list[r.Record], children: dict[str, Log], with_logs: Iterable[str]) -> None:
    """Take up the children that the thread has forgotten, and have it hear again of those that have ended."""
    thread = d.thread
    known = {record.id for record in records if isinstance(record, r.Child | r.ChildEnded)}
    endings = [Ended.failure(id, "its log is lost.") for id in sorted(awaited_children(thread).difference(with_logs))]
    for child_id, log in children.items():
        # One whose ending alone is known is added too, or its number would be given out again.
        if child_id not in known or child_number(child_id) > thread.spawned:
            child = fold(child_id, log[:1])
            call = child.origin or ""
            has_ended = child_id in known
            run = None if has_ended else _run_begun_by(log[0])
            d.record(r.Child(id=child_id, call=call, for_event=child.handles_event, cancelled=has_ended, run=run))
        if ending := _sent(log, thread.id, Ended):
            endings.append(ending)
    for ending in endings:
        decide.take(d, InputMessage(thread_id=thread.id, content=ending, id=None))


def _run_begun_by(first: r.Commit) -> OpenRun | None:
    """Return the run that a child is, if any. Its job's tools and rules bind it only while its parent knows that."""
    for record in first.records:
        if isinstance(record, Event) and record.job is not None:
            return open_run(record, first.at, notes_version=0)
    return None


def _set_aside_jobs_without_settings(d: Decision, records: list[r.Record]) -> None:
    """Remove the jobs whose task and rules are lost. Each has its notes and events again when its file is next read."""
    known = {record.call for record in records if isinstance(record, r.JobChanged) and record.settings}
    for call_id in sorted(d.thread.jobs.keys() - known):
        d.record(r.JobChanged(call=call_id, removed=True))


def _lift_stale_hold(d: Decision, records: list[r.Record]) -> None:
    """Lift a failure, which the damage may have caused, and a hold that a later reply shows to have been lifted."""
    hold = d.thread.hold
    if hold and not d.thread.is_closed:
        latest = next(record for record in reversed(records) if isinstance(record, r.Held | Assistant))
        if hold.why == "failed" or isinstance(latest, Assistant):
            d.record(r.Released())


def _mark_calls_unknown(d: Decision, records: list[r.Record]) -> None:
    """Give "outcome unknown" to each open call, since it may have run or ended in a lost commit. None runs again."""
    latest = next((record for record in reversed(records) if isinstance(record, User | Assistant | Event)), None)
    of_latest_reply = {call.id for call in latest.calls} if isinstance(latest, Assistant) else set()
    for call in list(d.thread.calls.values()):
        if not call.answered and call.id not in of_latest_reply:  # The conversation went on, so it had a result.
            d.answer(call, ToolResult.failure(f"Outcome unknown. {wording.LOST_TO_DAMAGE}"))
        elif call.is_under_way or call.stage == "approval":
            d.record(call.state.model_copy(update={"stage": "accepted", "repeatable": False}))
            calls.lose(d, call, wording.LOST_TO_DAMAGE)
