"""A drive that keeps what was written apart from what was synced, and each process's `Disk` on top of it."""

import errno
import io
import os
from asyncio import CancelledError
from collections import deque
from functools import partial
from itertools import takewhile
from operator import eq

from infinity_daemon.stores.disk import Disk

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


class SimulatedDisk(Disk):
    """Work with one key runs in order, and other work in any order. An append may also cut into work under way."""

    def __init__(self, world, process):
        self.world, self.process, self.drive = world, process, world.drive
        self._queues, self._working = {}, []

    async def run(self, key, work):
        self.process.must_live()
        queue = self._queues.setdefault(key, deque())
        queue.append((work, done := self.world.loop.create_future()))
        if len(queue) == 1:
            self._schedule(key)
        return (await done)()

    async def run_together(self, key, work):
        def append():
            return self.perform(work)

        return await self.run(key, append)

    def _schedule(self, key):
        self.world.loop.call_later(self.world.latency(), self._work, key, self._queues[key][0])

    def _work(self, key, job):
        queue, (work, done) = self._queues[key], job
        if self.process.dead or not queue or queue[0] is not job:
            return
        self._working.append(key)
        try:
            if not done.cancelled() or self.world.chance(0.5):  # Work that has begun cannot be cancelled.
                self._finish(done, partial(_give, work()))
        except Exception as error:
            self._finish(done, partial(_throw, error))
        except CancelledError:
            return
        self._working.pop()
        queue.popleft()
        if queue:
            self._schedule(key)

    def _finish(self, done, outcome):
        self.world.loop.call_later(self.world.latency(), lambda: done.done() or done.set_result(outcome))

    def _point(self, what, path):
        self.process.point(what, path)
        if len(self._working) == 1 and self.world.chance(0.2):
            for key, queue in self._queues.items():
                if queue and key not in self._working and _takes_no_lock(queue[0][0]):
                    self.world.counts["disk: work cut into"] += 1
                    self._work(key, queue[0])
                    return self.process.must_live()
        return None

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


def _give(value):
    return value


def _throw(error):
    raise error


def _takes_no_lock(work):
    return getattr(work, "__name__", None) == "append"
