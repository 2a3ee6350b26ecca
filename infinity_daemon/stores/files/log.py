"""One thread's log as a JSON Lines file: append a line durably, and read any range without reading the rest."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from infinity_daemon.core.records import FORMAT, Commit
from infinity_daemon.errors import Damaged
from infinity_daemon.stores.base import no_thread, overtaken
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.stores.files.group_commit import Syncing
from infinity_daemon.stores.lines import BadLine, NewerLine, decode_line, encode_line, newer_format

BLOCK_BYTES = 16_384
SCANNED_BYTES = 2**18
HEAD_BYTES = 64
"""Enough of a line to hold its `seq` and its `at`."""
_FORMAT = re.compile(rb'"kind": ?"created", ?"format": ?(\d{1,9})')
_HEAD = re.compile(rb'\{"seq": ?(?P<seq>\d{1,18}), ?"at": ?(?P<at>\d+\.?\d*),')


class LogEnd(NamedTuple):
    size: int
    """The bytes of all whole lines."""
    seq: int
    """The number of the last record."""


class LogFile:
    """One worker at a time may use it. A method raises BlockingIOError, with nothing done, if the file is locked."""

    def __init__(self, disk: Disk, path: str, thread_id: str) -> None:
        self.disk = disk
        self.path = path
        self.thread_id = thread_id
        self._end: LogEnd | None = None
        """Where the log ended when it was last looked at."""
        self._durable_end: LogEnd | None = None
        """How much of it is known to be synced."""

    # Writing

    def append(self, commit: Commit, before_writing: Sequence[Syncing[None]]) -> Syncing[None]:
        """Add a commit, once it is known to follow the last one and `before_writing` has been done."""
        is_first = commit.is_first
        fd = self._open(create=is_first)
        try:
            size = self.disk.size(fd)
            end = self._find_end(size)
            if end.seq != (0 if is_first else commit.seq - 1):
                raise overtaken(self.thread_id)
            if end != self._durable_end:
                yield from self._make_durable(fd, end)
            for work in before_writing:
                yield from work
            if size != end.size:
                self._cut_back(fd, end)  # Or a power cut could mix the torn line with the new one.
            yield from self._write(fd, commit, end)
        finally:
            self.disk.close(fd)

    def _write(self, fd: int, commit: Commit, end: LogEnd) -> Syncing[None]:
        line = encode_line(commit)
        self._end = None
        self._durable_end = None
        try:
            self.disk.write(fd, line, end.size)
            yield fd
        except OSError:
            with suppress(OSError):
                self._cut_back(fd, end)
            raise
        self._end = LogEnd(end.size + len(line), commit.last)
        self._durable_end = self._end

    def _cut_back(self, fd: int, end: LogEnd) -> None:
        self.disk.truncate(fd, end.size)
        self.disk.sync(fd)

    def _make_durable(self, fd: int, end: LogEnd) -> Syncing[None]:
        """Sync what another writer left, which may have died before its own sync or seen it fail."""
        if end.size:
            # After a failed sync, Linux takes the pages for clean, so the last line has to be written again.
            with self.disk.reader(self.path) as file:
                start, line = _last_line(file, end.size)
            self.disk.write(fd, line, start)
            yield fd
        session_folder = os.path.dirname(self.path)
        yield session_folder
        yield os.path.dirname(session_folder)
        self._durable_end = end

    # Reading

    def created(self) -> float | None:
        """Return the time of the first commit, if that can be told from the first few bytes."""
        with self.disk.reader(self.path) as file:
            head = _HEAD.match(file.read(HEAD_BYTES))
        return float(head["at"]) if head else None

    def may_hold(self, pieces: list[str]) -> bool:
        """Return False if no stretch of the log has all of these lower-case texts."""
        try:
            with self.disk.reader(self.path) as file:
                while lines := file.readlines(SCANNED_BYTES):
                    text = b"".join(lines).decode(errors="replace").casefold()
                    if all(piece in text for piece in pieces):
                        return True
        except OSError:
            return True  # Reading it will say what is wrong.
        return False

    def end(self, *, durably: bool = False) -> LogEnd:
        """Return where the log ends. With `durably`, all up to there is synced first."""
        fd = self._open(create=False)
        try:
            end = self._find_end(self.disk.size(fd))
            if durably and end != self._durable_end:
                self.disk.perform(self._make_durable(fd, end))
            return end
        finally:
            self.disk.close(fd)

    def read(self, start: int, end: int | None) -> list[Commit]:
        """Return the commits that hold a record numbered from `start` to `end`."""
        size = self.end().size
        if not size:
            raise no_thread(self.thread_id)
        commits: list[Commit] = []
        with self.disk.reader(self.path) as file:
            offset = self._line_holding(file, start, size)
            file.seek(offset)
            while offset < size:
                line = file.readline()
                commit = self._parse(file, line, offset)
                if commits and commit.seq != commits[-1].last + 1:
                    raise self._damaged(file, offset, "does not follow the line before it")
                commits.append(commit)
                offset += len(line)
                if end is not None and commit.last >= end:
                    break
        return [commit for commit in commits if commit.last >= start and (end is None or commit.seq <= end)]

    def _open(self, *, create: bool) -> int:
        # To wait for the lock would hold up a worker that other logs share.
        try:
            return self.disk.open(self.path, create=create, wait=False)
        except FileNotFoundError:
            raise no_thread(self.thread_id) from None

    def _find_end(self, size: int) -> LogEnd:
        if self._end is None or self._end.size != size:
            self._end = self._read_end(size)
        return self._end

    def _read_end(self, size: int) -> LogEnd:
        with self.disk.reader(self.path) as file:
            # A later format may end its lines in another way, so this comes before any line is judged.
            named = _FORMAT.search(file.read(200))
            if named and int(named[1]) > FORMAT:
                raise newer_format(self.path, int(named[1]))
            whole_size = _size_of_whole_lines(file, size)
            if not whole_size:
                return LogEnd(0, 0)
            start, line = _last_line(file, whole_size)
            return LogEnd(whole_size, self._parse(file, line, start).last)

    def _line_holding(self, file: BinaryIO, seq: int, size: int) -> int:
        """Return the offset of the last line whose first record is not after `seq`, by bisection."""
        low = 0
        high = size if seq > 1 else 0
        while high - low > 1:
            middle = (low + high) // 2
            file.seek(middle - 1)
            next_line = middle - 1 + len(file.readline())
            if next_line < high and self._first_seq(file, next_line) <= seq:
                low = next_line
            else:
                high = middle
        return low

    def _first_seq(self, file: BinaryIO, offset: int) -> int:
        head = _HEAD.match(file.read(HEAD_BYTES))
        if head is None:
            raise self._damaged(file, offset, "is not a commit")
        return int(head["seq"])

    def _parse(self, file: BinaryIO, line: bytes, offset: int) -> Commit:
        try:
            commit = decode_line(line)
        except BadLine as error:
            raise self._damaged(file, offset, error.problem) from None
        except NewerLine:
            raise newer_format(f"Line {_line_number(file, offset)} of {self.path}") from None
        if offset == 0 and not commit.is_first:
            raise self._damaged(file, offset, "is not the start of a thread")
        return commit

    def _damaged(self, file: BinaryIO, offset: int, problem: str) -> Damaged:
        return Damaged(
            f"{self.path} is damaged: line {_line_number(file, offset)} {problem}. The file is left as it is. "
            "`infinity doctor --repair` keeps a copy and saves what can be saved."
        )


def _size_of_whole_lines(file: BinaryIO, size: int) -> int:
    """Return the size without a torn last line.

    Dropping that is safe: a commit is acknowledged, and its effects begin, only after all of it has reached the disk.
    Blocks reach the disk in any order, so a torn line may have its newline, with zeros before it.
    """
    after_last_newline = _line_start(file, size)
    if after_last_newline != size:
        return after_last_newline
    start, line = _last_line(file, size)
    # The line before was synced with its newline, so zeros that run into that one are damage.
    is_torn = b"\0" in line and not _HEAD.search(line, 1)
    return start if is_torn else size


def _last_line(file: BinaryIO, size: int) -> tuple[int, bytes]:
    """Return the offset and the bytes of the line that ends at `size`."""
    start = _line_start(file, size - 1)
    file.seek(start)
    return start, file.read(size - start)


def _line_start(file: BinaryIO, offset: int) -> int:
    """Return the offset that follows the last newline before `offset`."""
    while offset > 0:
        block_start = max(0, offset - BLOCK_BYTES)
        file.seek(block_start)
        newline = file.read(offset - block_start).rfind(b"\n")
        if newline >= 0:
            return block_start + newline + 1
        offset = block_start
    return 0


def _line_number(file: BinaryIO, offset: int) -> int:
    file.seek(0)
    newlines = 0
    for done in range(0, offset, SCANNED_BYTES):
        newlines += file.read(min(SCANNED_BYTES, offset - done)).count(b"\n")
    return newlines + 1
