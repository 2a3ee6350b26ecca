"""A drive that keeps what was written apart from what was synced, and each process's `Disk` on top of it."""

import errno
import io
import os
from asyncio import CancelledError, Future
from collections import deque
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.stores.files.group_commit import Job, run_batch

FOLDER = "/home/data"


def os_error(code):
    return OSError(code, os.strerror(code))


def log_path(thread_id):
    root = thread_id.partition(".")[0]
    return f"{FOLDER}/sessions/{root[:2]}/{root}/{thread_id}.jsonl"


class File:
    def __init__(self):
        self.now = self.synced = b""
        self.forgotten = None
        """Linux marks bytes as clean when their sync fails, so a later sync succeeds without storing them."""

    def write(self, data, offset):
        self.now = self.now[:offset].ljust(offset, b"\0") + data + self.now[offset + len(data) :]
        if self.forgotten and offset <= self.forgotten.start < offset + len(data):
            self.forgotten = range(offset + len(data), self.forgotten.stop)

    def truncate(self, size):
        self.now = self.now[:size]
        self.forgotten = self.forgotten and range(self.forgotten.start, min(size, self.forgotten.stop))

    def sync(self):
        self.synced = zeroed(self.now, self.forgotten) if self.forgotten else self.now

    sync_all = sync

    def fail_to_sync(self):
        self.forgotten = self.forgotten or range(len(self.synced), len(self.now))

    def lose_power(self, rng):
        if self.now != self.synced:
            old, new = self.synced, zeroed(self.now, self.forgotten) if self.forgotten else self.now
            same = len(old) if new.startswith(old) else sum(1 for _ in takewhile(bool, map(eq, old, new)))
            a, b = sorted(rng.randint(same, len(new)) for _ in range(2))
            torn = [new[:a] + old[a:], zeroed(new, range(same, a)), zeroed(new, range(a, b))]
            self.synced = rng.choice([old, old, new, zeroed(new, range(a, len(new))), *torn])
        self.now, self.forgotten = self.synced, None


def zeroed(data, span):
    return data[: span.start] + bytes(len(span)) + data[span.stop :]


class Folder:
    def __init__(self):
        self.now, self.synced = {}, {}

    def sync(self):
        self.synced = self.now.copy()

    def fail_to_sync(self):
        pass

    def remove_empty_files(self):
        for name, node in list(self.now.items()):
            if isinstance(node, Folder):
                node.remove_empty_files()
            elif not node.now and not name.endswith((".jsonl", ".draft")):  # Those are empty only for a moment.
                del self.now[name]
                self.synced.pop(name, None)

    def sync_all(self):
        self.sync()
        for node in self.now.values():
            node.sync_all()

    def lose_power(self, rng):
        """Each name that was made, replaced or removed since the last sync may or may not have reached the drive."""
        fates = {name: rng.choice((self.synced, self.synced, self.now)).get(name) for name in self.synced | self.now}
        self.now = {name: node for name, node in fates.items() if node}
        self.sync()
        for node in self.now.values():
            node.lose_power(rng)


class Drive:
    def __init__(self):
        self.root = Folder()
        self.full_until = 0
        self.failing_syncs = self.failing_opens = 0

    def find(self, path):
        node = self.root
        try:
            for name in path.split("/"):
                node = node.now[name] if name else node
        except KeyError:
            raise os_error(errno.ENOENT) from None
        return node

    def durable(self, path):
        """What any power cut would leave of that file."""
        node = self.root
        for name in path[1:].split("/"):
            if (node := node.synced.get(name)) is None:
                return b""
        return node.synced


@dataclass(eq=False, kw_only=True)
class Queued(Job):
    key: str
    is_brief: bool
    done: Future


class SimulatedDisk(Disk):
    """Work with one key runs in order, and other work in any order.

    Brief work that is ready together goes through the real group commit. It may also cut into other work under way.
    """

    def __init__(self, world, process):
        self.world, self.process, self.drive = world, process, world.drive
        self._queues, self._working = {}, []

    async def run(self, key, work):
        def whole():
            yield from ()
            return work()

        return await self._enqueue(key, whole(), is_brief=False)

    async def run_together(self, key, work):
        return await self._enqueue(key, work, is_brief=True)

    async def _enqueue(self, key, work, is_brief):
        self.process.must_live()
        job = Queued(work, self, key=key, is_brief=is_brief, done=self.world.loop.create_future())
        queue = self._queues.setdefault(key, deque())
        queue.append(job)
        if len(queue) == 1:
            self._schedule(job)
        await job.done
        if job.error:
            raise job.error
        return job.result

    def _schedule(self, job):
        self.world.loop.call_later(self.world.latency(), self._work, job)

    def _ready_brief_work(self):
        heads = [queue[0] for queue in self._queues.values() if queue]
        return [job for job in heads if job.is_brief and not any(job in batch for batch in self._working)]

    def _work(self, job):
        queue = self._queues[job.key]
        if self.process.dead or not queue or queue[0] is not job:
            return
        batch = self._ready_brief_work() if job.is_brief else [job]
        self._working.append(batch)
        try:
            run_batch(batch, self._finish)
        except CancelledError:
            return
        self._working.pop()

    def _finish(self, job):
        queue = self._queues[job.key]
        queue.popleft()
        if queue:
            self._schedule(queue[0])
        self.world.loop.call_later(self.world.latency(), lambda: job.done.done() or job.done.set_result(None))

    def _point(self, what, path):
        self.process.point(what, path)
        if len(self._working) == 1 and self.world.chance(0.2) and (ready := self._ready_brief_work()):
            self.world.counts["disk: work cut into"] += 1
            self._work(ready[0])
            self.process.must_live()

    def sync_together(self, targets):
        """A syncfs: all is synced, or it is refused, or it fails after the files have been marked clean."""
        self._point("sync", "the file system")
        if self.world.chance(0.2):
            return False
        if self.drive.failing_syncs:
            self.drive.failing_syncs -= 1
            self.world.note("disk: shared sync failed")
            for target in targets:
                if not isinstance(target, str):
                    target[0].fail_to_sync()
            raise os_error(errno.EIO)
        self.world.counts["disk: shared sync"] += 1
        self.drive.root.sync_all()
        return True

    def _is_full(self):
        full = self.world.loop.now < self.drive.full_until
        if full:
            self.world.note("disk: no space")
        return full

    def _find(self, path):
        if self.drive.failing_opens:
            self.drive.failing_opens -= 1
            self.world.note("disk: open failed", path)
            raise os_error(errno.EMFILE)
        return self.drive.find(path)

    def _place(self, path):
        folder, _, name = path.rpartition("/")
        return self.drive.find(folder).now, name

    def _make(self, path, kind):
        names, name = self._place(path)
        if name not in names:
            self._point("create", path)
            if self._is_full():
                raise os_error(errno.ENOSPC)
            names.setdefault(name, kind())

    def _sync(self, node, path):
        self._point("sync", path)
        if self.drive.failing_syncs:
            self.drive.failing_syncs -= 1
            self.world.note("disk: sync failed", path)
            node.fail_to_sync()
            raise os_error(errno.EIO)
        node.sync()

    def reader(self, path):
        return io.BytesIO(self._find(path).now)

    def open(self, path, *, create=False, wait=True):
        if create:
            self._make(path, File)
        return self._find(path), path

    def size(self, fd):
        return len(fd[0].now)

    def write(self, fd, data, offset):
        (file, path), grows = fd, offset + len(data) > self.size(fd)
        self._point("write", path)
        file.write(data[: self.world.rng.randrange(len(data))], offset)
        if grows and self._is_full():
            raise os_error(errno.ENOSPC)
        self._point("finish writing", path)
        file.write(data, offset)
        if grows and path.endswith(".jsonl"):
            self.world.wrote(path.rpartition("/")[2].removesuffix(".jsonl"), data)
        elif ".state.json" in path:
            self.world.counts["checkpoint: written"] += 1

    def truncate(self, fd, size):
        self._point("truncate", fd[1])
        if self.drive.failing_syncs and self.world.chance(0.5):
            self.world.note("disk: truncate failed", fd[1])
            raise os_error(errno.EIO)
        fd[0].truncate(size)

    def sync(self, fd):
        self._sync(*fd)

    def close(self, fd):
        pass

    def sync_folder(self, path):
        self._sync(self._find(path), path)

    def make_folder(self, path):
        self._make(path, Folder)

    def names(self, path):
        return list(self._find(path).now) if self.exists(path) else []

    def refresh_times(self, path):
        """This drive keeps no times."""

    def version(self, path):
        return "-"

    def open_database(self, path):
        """SQLite cannot use this drive, so sessions are listed without the search index."""
        raise os_error(errno.ENOTSUP)

    def exists(self, path):
        try:
            return bool(self.drive.find(path))
        except FileNotFoundError:
            return False

    def rename(self, source, target):
        self._point("rename", target)
        node, (old, old_name), (new, new_name) = self.drive.find(source), self._place(source), self._place(target)
        del old[old_name]
        new[new_name] = node

    def remove(self, path):
        if self.exists(path):
            self._point("remove", path)
            names, name = self._place(path)
            names.pop(name, None)

    remove_folder = remove
