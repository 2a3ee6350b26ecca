"""The entries of the memory's index, as Markdown. Nothing here touches a file.

An entry is written as `- 2027-01-02 (session k3f9): The user is vegetarian.` The date and the source come first and the
text is one line, so nothing in a text can be read as a date, a source or another entry.
"""

import hashlib
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from infinity_daemon.core.values import clip
from infinity_daemon.errors import BadInput

LONGEST_ENTRY = 400
"""A longer text becomes a note, which is a file of its own."""
LONGEST_NOTE = 20_000
NOTE_SUMMARY_LENGTH = 160

_BULLET = re.compile(r"\s*(?:[-*+•◦▪‣·\u2013\u2014]|\d{1,4}[.)])(?:\s+|$)")
_STAMP = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)(?: \((?P<source>[^()]*)\))?: ")
_LAYOUT = re.compile(r"#{1,6}(\s.*)?|[-*_= ]*|```.*|<!--.*-->")
"""A line that is no entry: a heading, a blank line, a rule, a fence or a comment."""
_NOTE_LINK = re.compile(r"\[more\]\((?P<name>note-[a-z0-9-]*[0-9a-f]{8}\.md)\)$")


@dataclass(frozen=True, slots=True)
class Entry:
    text: str
    date: str | None
    """Like `source`, this is None if the user has written the entry without one."""
    source: str | None
    lines: range
    """Where it is in the index, counted from 0."""

    @property
    def note_name(self) -> str | None:
        """The file that has its whole text, if that was too long for the index."""
        link = _NOTE_LINK.search(self.text)
        return link["name"] if link else None


class Draft(NamedTuple):
    """What a text that is to be remembered becomes."""

    entry_text: str
    note_name: str | None = None


# Reading


def parse_entries(index: str) -> list[Entry]:
    """Return each item of a list, of any style, and each other line of prose. An indented line continues an entry."""
    entries: list[Entry] = []
    for number, line in enumerate(index.split("\n")):
        if _LAYOUT.fullmatch(line.strip()):
            continue
        follows_entry = bool(entries) and entries[-1].lines.stop == number
        if follows_entry and line[0].isspace() and not _BULLET.match(line):
            last = entries[-1]
            entries[-1] = replace(last, text=f"{last.text} {one_line(line)}", lines=range(last.lines.start, number + 1))
            continue
        entry = parse_line(line, number)
        if entry.text:
            entries.append(entry)
    return entries


def parse_line(line: str, number: int = 0) -> Entry:
    bullet = _BULLET.match(line)
    text = one_line(line[bullet.end() :] if bullet else line)
    lines = range(number, number + 1)
    stamp = _STAMP.match(text)
    if stamp is None:
        return Entry(text, date=None, source=None, lines=lines)
    return Entry(text[stamp.end() :], date=stamp["date"], source=stamp["source"], lines=lines)


def one_line(text: str) -> str:
    """Return a text with single spaces in place of line ends, control characters and runs of white space."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def comparable(text: str) -> str:
    """Return one spelling for texts that differ only in case, in spacing or in how accents are composed."""
    return unicodedata.normalize("NFC", one_line(text)).casefold()


# Writing


def draft_of(text: str) -> Draft:
    """Return the entry for a text, which is the same each time. Raises BadInput if it is empty or too long."""
    if len(text) > LONGEST_NOTE:
        raise BadInput(f"That has {len(text):,} characters, and a memory may have {LONGEST_NOTE:,}. Shorten it.")
    line = one_line(text)
    if not line:
        raise BadInput("There is nothing to remember: the text is empty.")
    if len(line) <= LONGEST_ENTRY:
        return Draft(line)
    summary = clip(line, NOTE_SUMMARY_LENGTH)
    first_words = re.findall(r"[a-z0-9]{1,12}", summary.lower())[:3]
    digest = hashlib.sha256(line.encode()).hexdigest()[:8]
    note_name = "-".join(["note", *first_words, digest]) + ".md"
    return Draft(f"{summary} [more]({note_name})", note_name)


def entry_line(date: str, source: str, text: str) -> str:
    return f"- {date} ({source}): {text}"


def with_lines(index: str, lines: Collection[str]) -> str:
    """Return an index with more lines at its end."""
    if lines and index and not index.endswith("\n"):
        index += "\n"
    return index + "".join(f"{line}\n" for line in lines)


def without_entries(index: str, entries: Collection[Entry]) -> str:
    removed = {number for entry in entries for number in entry.lines}
    return "\n".join(line for number, line in enumerate(index.split("\n")) if number not in removed)


def merged(original: str, edited: str, current: str) -> str:
    """Return an edited index, with the entries that others have added to the original or removed from it meanwhile."""
    original_lines = set(original.split("\n"))
    current_lines = current.split("\n")
    removed = {line for line in original_lines.difference(current_lines) if line.strip()}
    kept = [line for line in edited.split("\n") if line not in removed]
    known = original_lines.union(kept)
    return with_lines("\n".join(kept), [line for line in current_lines if line.strip() and line not in known])
