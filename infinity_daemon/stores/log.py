"""One thread's log as a JSON Lines file: append a line durably, and read any range without reading the rest."""

import os
import re
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from pydantic import ValidationError

from infinity_daemon.core.records import FORMAT, Commit, Created
from infinity_daemon.errors import Damaged, NewerFormat
from infinity_daemon.stores.base import no_thread, overtaken
from infinity_daemon.stores.disk import Disk
from infinity_daemon.stores.workers import Syncing

BLOCK_BYTES = 16_384
SCANNED_BYTES = 2**18
_FORMAT = re.compile(rb'"kind": ?"created", ?"format": ?(\d{1,9})')
_START = re.compile(rb'\{"seq": ?(\d{1,18}), ?"at": ?(\d+\.?\d*),')


class End(NamedTuple):
    size: int
    seq: int


def encode(commit: Commit) -> bytes:
    return commit.__pydantic_serializer__.to_json(commit) + b"\n"


def unescaped_pieces(text: str) -> list[str]:
    """In lower case, the parts of a text that JSON and titles leave as they are."""
    return re.findall(r'[^\x00-\x1f\s"\\…]+', text.casefold())


def newer_format(path: str, version: object) -> NewerFormat:
    return NewerFormat(f"{path} has format {version}, and this version reads format {FORMAT}. Upgrade infinity.")


class Log:
    """Not for two workers at once."""

    def __init__(self, disk: Disk, path: str, thread_id: str) -> None:
        self.disk, self.path, self.thread_id = disk, path, thread_id
        self._end: End | None = None
        self._secured: End | None = None

    def append(self, commit: Commit, before_writing: Syncing[None]) -> Syncing[None]:
        disk, first = self.disk, isinstance(commit.records[0], Created)
        try:
            fd = self._open(create=first, wait=False)
        except BlockingIOError:
            yield None
            fd = self._open(create=first)
        try:
            end = self._find_end(size := disk.size(fd))
            if end.seq != (0 if first else commit.seq - 1):
                raise overtaken(self.thread_id)
            if end != self._secured:
                yield from self._secure(fd, end)
            yield from before_writing
            if size != end.size:
                disk.truncate(fd, end.size)
                disk.sync(fd)  # Or a power cut could mix the torn line with the new one.
            line, self._end, self._secured = encode(commit), None, None
            try:
                disk.write(fd, line, end.size)
                yield fd
            except OSError:
                with suppress(OSError):
                    disk.truncate(fd, end.size)
                    disk.sync(fd)
                raise
            self._end = self._secured = End(end.size + len(line), commit.last)
        finally:
            disk.close(fd)

    def created(self) -> float | None:
        """The time of its first commit, if that can be told from the first few bytes."""
        with self.disk.reader(self.path) as file:
            found = _START.match(file.read(64))
        return float(found[2]) if found else None

    def may_hold(self, pieces: list[str]) -> bool:
        with suppress(OSError), self.disk.reader(self.path) as file:
            while lines := b"".join(file.readlines(SCANNED_BYTES)).decode(errors="replace").casefold():
                if all(piece in lines for piece in pieces):
                    return True
            return False
        return True  # Reading it will say what is wrong.

    def end(self, *, secure: bool = False) -> End:
        fd = self._open(create=False)
        try:
            end = self._find_end(self.disk.size(fd))
            if secure and end != self._secured:
                self.disk.perform(self._secure(fd, end))
            return end
        finally:
            self.disk.close(fd)

    def read(self, start: int, end: int | None) -> list[Commit]:
        size = self.end().size
        if not size:
            raise no_thread(self.thread_id)
        commits: list[Commit] = []
        with self.disk.reader(self.path) as file:
            file.seek(offset := self._line_holding(file, start, size))
            while offset < size and not (commits and end is not None and commits[-1].last >= end):
                line = file.readline()
                commit = self._parse(file, line, offset)
                if commits and commit.seq != commits[-1].last + 1:
                    raise self._damaged(file, offset, "does not follow the line before it")
                commits.append(commit)
                offset += len(line)
        return [commit for commit in commits if commit.last >= start and (end is None or commit.seq <= end)]

    def _open(self, *, create: bool, wait: bool = True) -> int:
        try:
            return self.disk.open(self.path, create=create, wait=wait)
        except FileNotFoundError:
            raise no_thread(self.thread_id) from None

    def _find_end(self, size: int) -> End:
        if self._end is None or self._end.size != size:
            with self.disk.reader(self.path) as file:
                if (named := _FORMAT.search(file.read(200))) and int(named[1]) > FORMAT:
                    raise newer_format(self.path, int(named[1]))
                whole = whole_lines(file, size)
                file.seek(start := _line_start(file, whole - 1))
                end = End(whole, self._parse(file, file.read(whole - start), start).last if whole else 0)
            self._end = end
        return self._end

    def _secure(self, fd: int, end: End) -> Syncing[None]:
        """Make durable what another writer left, which may have died before its sync or seen it fail."""
        if end.size:
            # After a failed sync, Linux takes the pages for clean, so the last line has to be written again.
            with self.disk.reader(self.path) as file:
                file.seek(start := _line_start(file, end.size - 1))
                self.disk.write(fd, file.read(end.size - start), start)
            yield fd
        yield (session := os.path.dirname(self.path))
        yield os.path.dirname(session)
        self._secured = end

    def _line_holding(self, file: BinaryIO, seq: int, size: int) -> int:
        """The offset of the last line whose first record is not after `seq`, by bisection."""
        low, high = 0, size if seq > 1 else 0
        while high - low > 1:
            middle = (low + high) // 2
            file.seek(middle - 1)
            offset = middle - 1 + len(file.readline())
            if offset >= high:
                high = middle
            elif (found := _START.match(file.read(64))) is None:
                raise self._damaged(file, offset, "is not a commit")
            elif int(found[1]) <= seq:
                low = offset
            else:
                high = middle
        return low

    def _parse(self, file: BinaryIO, line: bytes, offset: int) -> Commit:
        try:
            commit = Commit.model_validate_json(line)
        except ValidationError:
            raise self._damaged(file, offset, "is not a commit") from None
        if not offset and not isinstance(commit.records[0], Created):
            raise self._damaged(file, offset, "is not the start of a thread")
        return commit

    def _damaged(self, file: BinaryIO, offset: int, problem: str) -> Damaged:
        file.seek(0)
        line = 1 + sum(file.read(min(2**20, offset - done)).count(b"\n") for done in range(0, offset, 2**20))
        return Damaged(
            f"{self.path} is damaged: line {line} {problem}. The file is left as it is. "
            "`infinity doctor --repair` keeps a copy and saves what can be saved."
        )


def whole_lines(file: BinaryIO, size: int) -> int:
    """The size without a torn last line.

    Dropping that is safe: a commit is acknowledged, and its effects begin, only after all of it has reached the disk.
    Blocks reach the disk in any order, so a torn line may have its newline, with zeros before it.
    """
    whole = _line_start(file, size)
    if whole == size:
        file.seek(start := _line_start(file, size - 1))
        # The line before was synced with its newline, so zeros that run into that one are damage.
        if b"\0" in (line := file.read(size - start)) and not _START.search(line, 1):
            return start
    return whole


def _line_start(file: BinaryIO, offset: int) -> int:
    while offset > 0:
        file.seek(start := max(0, offset - BLOCK_BYTES))
        if (found := file.read(offset - start).rfind(b"\n")) >= 0:
            return start + found + 1
        offset = start
    return 0
