"""A commit as one line of JSON, which ends with a checksum. Logs, database rows and exports all hold these lines."""

import re
import zlib

from pydantic import ValidationError

from infinity_daemon.core.records import FORMAT, Commit, Created
from infinity_daemon.errors import NewerFormat

_CHECKSUM = b',"crc":"%08x"}'
_CHECKSUM_BYTES = len(_CHECKSUM % 0)
_LOOSE_CHECKSUM = re.compile(rb',\s*"crc":\s*"([0-9a-f]{8})"\s*\}\s*\Z')


class BadLine(ValueError):
    """A line that has been damaged."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"it {problem}")
        self.problem = problem


class NewerLine(ValueError):
    """A line that is whole, and that only a later version can read."""


def newer_format(what: str, version: object = None) -> NewerFormat:
    found = "has a newer format" if version is None else f"has format {version}"
    return NewerFormat(f"{what} {found}, and this version reads formats up to {FORMAT}. Upgrade infinity.")


def commit_json(commit: Commit) -> bytes:
    """Return a commit's JSON, without a checksum."""
    return commit.__pydantic_serializer__.to_json(commit)


def with_checksum(json: bytes) -> bytes:
    """Return a commit's JSON as a line: with the CRC-32 of that JSON as its last field, and a newline."""
    return b"%b%b\n" % (json[:-1], _CHECKSUM % zlib.crc32(json))


def encode_line(commit: Commit) -> bytes:
    return with_checksum(commit_json(commit))


def decode_line(line: bytes) -> Commit:
    """Return the commit of a line, with or without its newline. Raises BadLine or NewerLine."""
    line = line.rstrip()
    json = line[:-_CHECKSUM_BYTES] + b"}"
    if not line.endswith(_CHECKSUM % zlib.crc32(json)):
        return _decode_unverified(line)
    try:
        commit = Commit.model_validate_json(json)
    except ValidationError:
        # It is as it was written, so what we cannot read in it is a kind or a field from a later format.
        raise NewerLine from None
    return _unless_newer(commit)


def _decode_unverified(line: bytes) -> Commit:
    """Read a line of format 1, which has no checksum, or one whose bytes are no longer as they were written."""
    checksum = _LOOSE_CHECKSUM.search(line, max(len(line) - 100, 0))
    try:
        commit = Commit.model_validate_json(line[: checksum.start()] + b"}" if checksum else line)
    except ValidationError:
        raise BadLine("is not a commit") from None
    # A tool such as jq may have changed only the spacing, or how a number is written.
    if checksum and int(checksum[1], 16) != zlib.crc32(commit_json(commit)):
        raise BadLine('does not match its checksum (to keep a change that you made, remove its "crc" field)')
    return _unless_newer(commit)


def _unless_newer(commit: Commit) -> Commit:
    first = commit.records[0]
    if isinstance(first, Created) and first.format > FORMAT:
        raise NewerLine
    return commit


def unescaped_pieces(text: str) -> list[str]:
    """Return, in lower case, the parts of a text that JSON and titles leave as they are, for a search in lines."""
    return re.findall(r'[^\x00-\x1f\s"\\…]+', text.casefold())
