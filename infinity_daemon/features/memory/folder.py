"""`MemoryFolder`: the files of the memory. Every change to them is made here, whole and synced."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeVar

from infinity_daemon.core.values import clean, clip
from infinity_daemon.errors import BadInput, Conflict, LimitExceeded, NotFound, Unavailable
from infinity_daemon.features.memory.entries import (
    Entry,
    comparable,
    draft_of,
    entry_line,
    merged,
    parse_entries,
    parse_line,
    with_lines,
    without_entries,
)
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.tools.base import ToolError
from infinity_daemon.user_files.reading import UserFile, file_version, read_text, refuse_binary
from infinity_daemon.workspace.access import CheckedPath
from infinity_daemon.workspace.replacing import StoredFile, check_replaceable, load_file, replace_file
from infinity_daemon.workspace.text import BOM, decode_for_editing, in_format_of

T = TypeVar("T")
INDEX_NAME = "MEMORY.md"
MAX_INDEX_CHARACTERS = 12_000
WRITE_ATTEMPTS = 20
LISTED_CANDIDATES = 10


class Contents(NamedTuple):
    index_text: str = ""
    """The last good text of the index."""
    other_names: tuple[str, ...] = ()
    """The files and folders that the index does not link to. A folder's name ends in a slash."""
    problems: tuple[str, ...] = ()


class MemoryFolder:
    """An index, and any other files beside it. All but `unchanged_contents` block."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.index_path = f"{path}/{INDEX_NAME}"
        self._index_file = UserFile(self.index_path, _parse_index)
        self._last_read: tuple[object, Contents] = (None, Contents())
        """What `read` has last returned, after the version of the files that it came from."""
        self._reading = threading.Lock()

    # Reading

    def unchanged_contents(self) -> Contents | None:
        """Return what `read` has last returned, if that still holds."""
        version, contents = self._last_read
        return contents if version == self._version() else None

    def _version(self) -> object:
        return file_version(self.path), file_version(self.index_path)

    def read(self) -> Contents:
        with self._reading:
            version = self._version()
            index = self._index_file.get()
            problems = [self._index_file.problem] if self._index_file.problem else []
            names = []
            try:
                names = self._list_other_names(index)
            except OSError as error:
                problems.append(f"{self.path} cannot be read as a folder: {error.strerror}.")
            if problems:
                version = None  # The cause may pass with no change to the files.
            if len(index) > MAX_INDEX_CHARACTERS:
                problems.append(
                    f"{self.index_path} has {len(index):,} characters, so agents lack its middle and can add nothing. "
                    f"Shorten it to {MAX_INDEX_CHARACTERS:,}, as by moving details to other files beside it."
                )
            contents = Contents(index, tuple(names), tuple(problems))
            self._last_read = (version, contents)
            return contents

    def _list_other_names(self, index: str) -> list[str]:
        names = []
        with suppress(FileNotFoundError), os.scandir(self.path) as files:
            for file in files:
                is_scratch = file.name.startswith((".", "#")) or file.name.endswith("~")  # Of git, or of an editor.
                if file.name != INDEX_NAME and not is_scratch and f"({file.name})" not in index:
                    names.append(clean(f"{file.name}/" if file.is_dir() else file.name))
        return sorted(names)

    def real_paths(self) -> list[str]:
        """Return the folder, and the file that the index links to if it is a link."""
        if os.path.islink(self.index_path):
            return [os.path.realpath(self.path), os.path.realpath(self.index_path)]
        return [os.path.realpath(self.path)]

    # Changing

    def add(self, text: str, date: str, source: str) -> Entry:
        """Add an entry, unless there is one with that text, and return it. Raises LimitExceeded if there is no room."""
        draft = draft_of(text)
        line = entry_line(date, source, draft.entry_text)

        def add_to(index: str) -> tuple[str, Entry]:
            for entry in parse_entries(index):
                if comparable(entry.text) == comparable(draft.entry_text):
                    return index, entry
            longer_index = with_lines(index, [line])
            if len(longer_index) > MAX_INDEX_CHARACTERS:
                raise LimitExceeded(
                    f"The memory is full, so nothing was saved: its index may have {MAX_INDEX_CHARACTERS:,} "
                    f"characters, and this needs {len(longer_index) - MAX_INDEX_CHARACTERS:,} more. To make room, "
                    "forget entries that are out of date, or forget several and remember them as one long text, of "
                    "which only the start is in the index."
                )
            if draft.note_name:  # It comes first, so that no crash leaves a link to nothing.
                self._write_note(draft.note_name, f"{date} ({source}):\n\n{text.strip()}\n")
            return longer_index, parse_line(line)

        with self._locked():
            return self._change_index(add_to)

    def remove(self, text: str) -> Entry:
        """Remove the one entry that is or holds a text, and return it. Raises NotFound, or Conflict if several do."""

        def remove_from(index: str) -> tuple[str, Entry]:
            entries = self._find(parse_entries(index), text)
            return without_entries(index, entries), entries[0]

        with self._locked():
            entry = self._change_index(remove_from)
            if entry.note_name and entry.note_name not in read_text(self.index_path):
                Disk().remove(f"{self.path}/{entry.note_name}")
                Disk().sync_folder(self.path)
            return entry

    def save_edit(self, original: str, edited: str) -> None:
        """Replace the index with an edit of its `original` text. What others have changed since is kept."""
        edited = _plain(edited)
        refuse_binary(edited, "The edited text")
        with self._locked():
            self._change_index(lambda current: (merged(_plain(original), edited, current), None))

    def _find(self, entries: list[Entry], text: str) -> list[Entry]:
        """Return the entry that a text names, with any copies of it."""
        # A whole line of the index names its entry too.
        wanted = {comparable(text), comparable(parse_line(text).text)} - {""}
        if not wanted:
            raise BadInput("The text is empty. Give some words of the entry to forget.")
        found = [entry for entry in entries if comparable(entry.text) in wanted]
        if not found:
            found = [entry for entry in entries if any(part in self._whole_text(entry) for part in wanted)]
        if not found:
            raise NotFound("No entry holds that text, so nothing was forgotten. Give some of an entry's exact words.")
        if len({comparable(entry.text) for entry in found}) > 1:
            candidates = [f"- {clip(entry.text, 200)}" for entry in found[:LISTED_CANDIDATES]]
            if len(found) > LISTED_CANDIDATES:
                candidates.append(f"and {len(found) - LISTED_CANDIDATES} more")
            problem = f"{len(found)} entries hold that text, so nothing was forgotten. Give more of one of them:"
            raise Conflict("\n".join([problem, *candidates]))
        return found

    def _whole_text(self, entry: Entry) -> str:
        note = ""
        if entry.note_name:
            with suppress(BadInput):  # A broken note must not keep other entries from being forgotten.
                note = read_text(f"{self.path}/{entry.note_name}").partition("\n")[2]
        return comparable(f"{entry.text} {note}")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Make the folder, and keep other threads and processes from changing it. Raises Unavailable for an OSError."""
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            Disk().add_folder(self.path)
            descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)  # On the folder itself, so that git finds no lock file in it.
                yield
            finally:
                os.close(descriptor)
        except OSError as error:
            raise Unavailable(f"The memory in {self.path} cannot be changed: {error.strerror}.") from None

    def _change_index(self, change: Callable[[str], tuple[str, T]]) -> T:
        """Store the text that `change` makes of the index, in the file's own format, and return its other result."""
        target = CheckedPath(os.path.realpath(self.index_path), self.index_path)
        for _ in range(WRITE_ATTEMPTS):
            stored, stored_text = _load_for_change(target)
            index = _plain(stored_text)
            new_index, result = change(index)
            if new_index == index:
                return result
            with suppress(ToolError):  # An editor takes no lock, and has just saved the file.
                replace_file(target, in_format_of(stored_text, new_index).encode(), stored)
                return result
        raise Unavailable(f"Another program keeps changing {self.index_path}, so nothing was saved. Try again.")

    def _write_note(self, name: str, text: str) -> None:
        target = CheckedPath(f"{os.path.realpath(self.path)}/{name}", name)
        if not os.path.lexists(target.real):  # Its name comes from its text, so one that is there has that text.
            replace_file(target, text.encode(), old=None)


def _parse_index(text: str, path: str) -> str:
    refuse_binary(text, path)
    return text


def _load_for_change(target: CheckedPath) -> tuple[StoredFile | None, str]:
    """Return a file, if it is there, and its text. Raises BadInput if it must be left as it is."""
    try:
        stored = load_file(target)
        check_replaceable(target, stored)
        return stored, decode_for_editing(stored.content, target.shown)
    except FileNotFoundError:
        return None, ""
    except ToolError as error:
        raise BadInput(str(error)) from None


def _plain(text: str) -> str:
    """Return a text with no byte order mark, and with LF at the end of each line."""
    return text.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")
