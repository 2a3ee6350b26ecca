"""Looks over a data folder, saves what can be saved of damaged logs, and rebuilds what is derived from logs."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress

from pydantic import ValidationError

from infinity_daemon.core import records as r
from infinity_daemon.core.ids import is_thread_id, parent_of
from infinity_daemon.core.messages import Assistant
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.stores.base import decode_checkpoint
from infinity_daemon.stores.json_files import JsonStores
from infinity_daemon.stores.log import encode

WIDEST_GAP_RECORDS = 100_000


async def threads_by_session(stores: JsonStores) -> dict[str, list[str]]:
    """From the folders themselves, and not from the index. Children come before their parents."""

    def look() -> dict[str, list[str]]:
        names, top = stores.folder.disk.names, f"{stores.folder.path}/sessions"
        sessions = [id for shard in names(top) if is_thread_id(shard) for id in names(f"{top}/{shard}")]
        logs = {id: names(stores.folder.session(id)) for id in sorted(filter(is_thread_id, sessions))}
        ids = {id: [name[:-6] for name in files if name.endswith(".jsonl")] for id, files in logs.items()}
        return {id: sorted(filter(is_thread_id, found), key=len, reverse=True) for id, found in ids.items()}

    return await stores.folder.run(None, look)


async def fold(stores: JsonStores, thread_id: str) -> Thread:
    """The thread's state from its log alone. Raises Damaged or NotFound."""
    return _fold(thread_id, await stores.conversations.read(thread_id))


def _fold(thread_id: str, commits: list[r.Commit]) -> Thread:
    thread = Thread(thread_id)
    for commit in commits:
        thread.replay(commit)
    return thread


async def rebuild(stores: JsonStores, thread: Thread) -> bool:
    """Write its checkpoint and its entries in the index. Returns whether it has work or a deadline."""
    await stores.state.save(thread)
    await stores.conversations.reindex(thread, busy=(busy := thread.is_busy or thread.alarm.at is not None))
    return busy


async def salvage(stores: JsonStores, thread_id: str, session: list[str]) -> str:
    """Rewrite a damaged log from its good commits, while nothing else uses its session. Returns what was done."""
    folder, disk, children = stores.folder, stores.folder.disk, []
    for id in session:
        if parent_of(id) == thread_id:
            with suppress(Damaged, NotFound):
                children.append(await fold(stores, id))

    def rewrite() -> str:
        data, checkpoint = disk.read(path := folder.log(thread_id)), None
        with suppress(FileNotFoundError):
            checkpoint = decode_checkpoint(disk.read(folder.checkpoint(thread_id)))
        commits = list(_bridged(thread_id, list(_good_commits(data)), checkpoint))
        if mends := list(_mends(_fold(thread_id, commits), commits, children)):
            commits.append(r.Commit(seq=commits[-1].last + 1, at=commits[-1].at, records=tuple(mends)))
        disk.replace(copy := f"{path}.damaged-{time.time_ns()}", data)
        disk.remove(folder.checkpoint(thread_id))
        disk.replace(path, b"".join(map(encode, commits)))
        lost = sum(isinstance(record, r.Gap) for commit in commits for record in commit.records)
        return f"Repaired {path}, with {lost} of its records lost. The damaged file is kept as {copy}."

    done = await folder.run(thread_id, rewrite)
    stores.conversations.forget_logs()
    return done


def _good_commits(data: bytes) -> Iterator[r.Commit]:
    for line in data.split(b"\n"):
        # Two commits may have fused into one line, or a run of zeros may have swallowed a newline.
        for parts in ([line], re.split(rb'\0+|(?=\{"seq":\d+,"at":)', line)):
            found = []
            for part in parts:
                with suppress(ValidationError):
                    found.append(r.Commit.model_validate_json(part.decode("utf-8-sig", "replace")))
            if found:
                yield from found
                break


def _bridged(thread_id: str, good: list[r.Commit], checkpoint: Thread | None) -> Iterator[r.Commit]:
    """Every record keeps its number, since children and clients refer to it."""
    if not good or not isinstance(good[0].records[0], r.Created):
        is_child = parent_of(thread_id) is not None
        seq = max(good[0].seq - 2, 1) if good and is_child else 1
        created = r.Created(format=r.FORMAT, keep_from=seq, call="lost" if is_child else None)
        noted = r.Noted(values=checkpoint.metadata) if checkpoint else r.Gap()
        records = (created, noted)[: good[0].seq - seq if good else 2] or (created,)
        good = [r.Commit(seq=seq, at=good[0].at if good else time.time(), records=records), *good]
    last = good[0].seq - 1
    for number, commit in enumerate(good):
        following = good[number + 1].seq if number + 1 < len(good) else None
        out_of_place = following is not None and last < following <= commit.last and commit.seq != last + 1
        if last < commit.seq <= last + WIDEST_GAP_RECORDS and not out_of_place:
            if missing := commit.seq - last - 1:
                yield r.Commit(seq=last + 1, at=commit.at, records=(r.Gap(),) * missing)
            yield commit
            last = commit.last


def _mends(thread: Thread, commits: list[r.Commit], children: list[Thread]) -> Iterator[r.Record]:
    """Records that keep the thread from waiting for what was in a lost commit."""
    yield from [r.Gap()] * max([0, *(child.base - thread.seq for child in children)])
    replies = [record for commit in commits for record in commit.records if isinstance(record, Assistant)]
    latest = {call.id for reply in replies[-1:] for call in reply.calls}
    yield from (r.CallState(call=call.id, stage="closed") for call in thread.unanswered if call.id not in latest)
    for child in children:
        if unknown := int(child.id.rpartition(".")[2]) > thread.spawned:
            yield r.Child(id=child.id, call=child.origin or "", for_event=child.handles_event)
        if (unknown or child.id in thread.children) and child.is_closed and not child.outbox:
            yield r.ChildEnded(id=child.id, spend=child.spend)
