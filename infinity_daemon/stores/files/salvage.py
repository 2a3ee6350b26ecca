"""Makes a log that a thread can go on from, out of the bytes of a damaged one. It does no I/O."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from infinity_daemon.core import calls, decide
from infinity_daemon.core import records as r
from infinity_daemon.core.children import created_by
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import Ended, InputMessage, Spawn
from infinity_daemon.core.messages import Assistant, Call, Event, Result, User
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage, clean
from infinity_daemon.stores.lines import BadLine, decode_line

WIDEST_GAP_RECORDS = 100_000
LOOK_AHEAD_COMMITS = 10
LOST_END_RECORDS = 1_000
"""A lost end may have had this many. Their numbers are not used again, since clients and other threads know them."""
LOST = "What became of it was in a part of the log that was damaged."
NOTICE = (
    "This thread's log was damaged and has been repaired, and part of the conversation is lost. You may have made "
    "calls that are no longer shown, so check before you repeat any. A subscription or schedule may have ended."
)


class Salvaged(NamedTuple):
    commits: list[r.Commit]
    is_whole: bool
    """Nothing was lost."""


def good_commits(data: bytes) -> list[r.Commit]:
    # Two commits may have fused into one line, or a run of zeros may have swallowed a newline.
    return [c for line in data.split(b"\n") for c in _parse([line]) or _parse(re.split(rb'\0+|(?=\{"seq":)', line))]


def _parse(pieces: Iterable[bytes]) -> list[r.Commit]:
    found = []
    for piece in pieces:
        with suppress(BadLine):
            text = piece.decode("utf-8-sig", "replace")
            commit = decode_line(text.encode())
            # In a line with no checksum, a spoilt character does no harm in a message's text, but might elsewhere.
            rest = commit.model_dump_json(exclude={"records": {"__all__": {"text"}}})
            if "\ufffd" not in rest or text.count("\ufffd") == piece.count("\ufffd".encode()):
                found.append(commit)
    return found


def noted_at_start(data: bytes) -> dict[str, Any]:
    """The plain values that can still be made out in the metadata of a spoilt first line."""
    values = {}
    for name, value in re.findall(rb'"(cwd|model)":("(?:[^"\\]|\\.)*")', data.partition(b'"kind":"user"')[0]):
        with suppress(ValueError):
            values[name.decode()] = clean(json.loads(value.decode()))
    return values


def fold(thread_id: str, commits: Iterable[r.Commit]) -> Thread:
    thread = Thread(thread_id)
    for commit in commits:
        thread.replay(commit)
    return thread


def salvage(
    thread_id: str, data: bytes, family: Mapping[str, Sequence[r.Commit]], metadata: dict[str, Any], now: float
) -> Salvaged:
    """`family` has the good commits of its parent and its children. `metadata` is for keys that it has lost."""
    children = {id: log for id, log in family.items() if parent_of(id) == thread_id and _starts_well(log)}
    good = good_commits(data)
    spawn = _sent(family.get(parent_of(thread_id) or "", ()), thread_id, Spawn)
    commits, lost = [_first_commit(thread_id, good, spawn, now)], set[int]()
    if commits[0] not in good[:1]:
        lost.add(commits[0].seq)
    for commit in _in_order(good, commits[0].last):
        if gap := range(commits[-1].last + 1, commit.seq):
            commits.append(r.Commit(seq=gap.start, at=commit.at, records=(r.Gap(),) * len(gap)))
            lost.update(gap)
        commits.append(commit)
    end, last_line = commits[-1].last, data.rpartition(b"\n")[0].rstrip().rpartition(b"\n")[2]
    reached = max([end, *(log[0].seq - 1 for log in children.values())])
    if reached > end or not good or good[-1] is not commits[-1] or not _ends_well(last_line):
        lost.update(gap := range(end + 1, reached + LOST_END_RECORDS))
        commits.append(r.Commit(seq=gap.start, at=commits[-1].at, records=(r.Gap(),) * len(gap)))
    commits = _with_stand_ins(commits, lost, [fold(id, log[:1]) for id, log in children.items()])
    d = Decision(fold(thread_id, commits), max(now, commits[-1].at), Limits())
    d.in_round = False
    if missing := {key: value for key, value in metadata.items() if key not in d.thread.metadata}:
        d.record(r.MetadataChanged(values=missing))
    records = {seq: record for commit in commits for seq, record in commit.numbered()}
    _settle_children(d, records, children, present=family)
    _settle(d, records, max(lost, default=0))
    return Salvaged([*commits, *filter(None, [decide.finish(d)])], is_whole=not lost)


def _starts_well(log: Sequence[r.Commit]) -> bool:
    return bool(log) and isinstance(log[0].records[0], r.Created)


def _ends_well(line: bytes) -> bool:
    return bool(_parse([line, re.split(rb'(?=\{"seq":)', line)[-1]]))


def _sent(log: Sequence[r.Commit], to: str, kind: type[Spawn | Ended]) -> Any:
    messages = (record.message for commit in log for record in commit.records if isinstance(record, r.Deliver))
    return next((m.content for m in messages if m.thread_id == to and isinstance(m.content, kind)), None)


def _first_commit(thread_id: str, good: list[r.Commit], spawn: Spawn | None, now: float) -> r.Commit:
    """The one that survived, or one in its place. A parent's log tells all of how its child began."""
    is_child, at = parent_of(thread_id) is not None, good[0].at if good else now
    seq = spawn.base + 1 if spawn else max(good[0].seq - 1, 1) if good and is_child else 1
    if _starts_well(good):  # Its number may be what is wrong with it.
        if is_child and not spawn:
            is_stray = len(good) > 1 and good[1].seq < good[0].seq
            seq = max(good[1].seq - len(good[0].records), 1) if is_stray else good[0].seq
        return good[0] if good[0].seq == seq else good[0].model_copy(update={"seq": seq})
    if spawn:
        return r.Commit(seq=seq, at=at, records=(created_by(spawn), spawn.opening))
    created = r.Created(format=r.FORMAT, keep_from=seq if is_child else 0, call="lost" if is_child else None)
    return r.Commit(seq=seq, at=at, records=(created,))


def _in_order(good: list[r.Commit], last: int) -> Iterator[r.Commit]:
    """Without repeats and strays. Every record keeps its number, since children and clients refer to it."""
    for place, commit in enumerate(good, 1):
        following = good[place : place + LOOK_AHEAD_COMMITS]
        is_stray = commit.seq != last + 1 and any(last < other.seq < commit.seq for other in following)
        if last < commit.seq <= last + WIDEST_GAP_RECORDS and not is_stray and not _starts_well([commit]):
            yield commit
            last = commit.last


def _with_stand_ins(commits: list[r.Commit], lost: set[int], children: list[Thread]) -> list[r.Commit]:
    """Fills gaps with what a history needs: the call that a child's task answers, and a result for each old call."""
    records = {seq: record for commit in commits for seq, record in commit.numbered()}
    for base in lost & {child.base for child in children}:
        ids = [child.origin or "" for child in children if child.base == base and not child.handles_event]
        if made := tuple(Call(id=id, name="spawn_thread", arguments={}) for id in ids):
            records[base] = Assistant(calls=made, model="", usage=Usage(), turn=0)
    owed, free = list[str](), list[int]()
    for seq, record in records.items():
        if isinstance(record, Assistant) and record.reasoning:  # It may be signed for the history as it was.
            records[seq] = record.model_copy(update={"reasoning": None})
        if isinstance(record, User | Assistant | Event):
            for call, place in zip(owed, free, strict=False):
                records[place] = Result(call=call, text=f"Outcome unknown. {LOST}")
            owed, free = [call.id for call in record.calls] if isinstance(record, Assistant) else [], []
        elif isinstance(record, Result):
            owed = [call for call in owed if call != record.call]
        elif seq in lost:
            free.append(seq)
    return [c.model_copy(update={"records": tuple(records[seq] for seq, _ in c.numbered())}) for c in commits]


def _settle_children(
    d: Decision, records: dict[int, r.Record], children: dict[str, Sequence[r.Commit]], present: Iterable[str]
) -> None:
    """Takes up the children that it has forgotten, and hears again of those that have ended."""
    thread = d.thread
    known = {record.id for record in records.values() if isinstance(record, r.Child | r.ChildEnded)}
    endings = {id: _sent(log, thread.id, Ended) for id, log in children.items()}
    for id in awaited_children(thread) - {*present}:
        endings[id] = Ended.failure(id, "its log is lost.")
    for id, log in children.items():
        if id not in known or int(id.rpartition(".")[2]) > thread.spawned:
            child = fold(id, log[:1])
            d.record(r.Child(id=id, call=child.origin or "", for_event=child.handles_event, cancelled=id in known))
    for ending in filter(None, endings.values()):
        decide.take(d, InputMessage(thread_id=thread.id, content=ending, id=None))


def awaited_children(thread: Thread) -> set[str]:
    """The open ones that must have a log, since nothing that is on its way would make one."""
    owed = {item.message.thread_id for item in thread.outbox.values() if isinstance(item, r.Deliver)}
    return thread.children.keys() - owed


def _settle(d: Decision, records: dict[int, r.Record], last_lost: int) -> None:
    """Keeps the thread from waiting for what was in a lost commit, and from running any of it again in secret."""
    thread, touched, said, held = d.thread, dict[str, int](), 0, 0
    for seq, record in records.items():
        touched |= {record.call: seq} if isinstance(record, r.CallState) else {}
        said = seq if isinstance(record, Assistant) else said
        held = seq if isinstance(record, r.Held) else held
    if thread.hold and not thread.is_closed and (thread.hold.why == "failed" or said > held):
        d.record(r.Released())
    for call in list(thread.calls.values()):
        if touched.get(call.id, 0) < last_lost and (call.is_running or call.state.stage == "approval"):
            is_safe = call.state.repeatable and call.is_running
            d.record(call.state.model_copy(update={"stage": "accepted", "repeatable": is_safe}))
            calls.lose(d, call, LOST)
    if last_lost and not thread.is_closed and not thread.calls_at("asleep"):
        d.arrive("event", Event(source="result", call="repair", tool="repair", text=NOTICE, at=d.now))
