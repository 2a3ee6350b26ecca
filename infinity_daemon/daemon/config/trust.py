"""Trust in a project's tool servers and skills. They count once the user has seen them, while they stay the same."""

import hashlib
import json
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from infinity_daemon.core.values import clip
from infinity_daemon.daemon.config.rap_json import ServerList, parse_servers
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.features.skills.library import KEPT_FOLDERS
from infinity_daemon.features.skills.shelf import project_shelves
from infinity_daemon.paths import Paths
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.user_files.reading import UserFile, read_text

PROJECT_FILES = (".mcp.json", ".infinity/rap.json")
"""The files in which a project lists servers. Of two entries with one id, the later file's is used."""
SHOWN_DESCRIPTION = 200


@dataclass(frozen=True, slots=True)
class Review:
    """What the user is shown before they trust a project."""

    folder: str
    files: list[str]
    entries: list[str]
    """A line for each server and skill, and for each that had to be left out."""
    fingerprint: str
    """The hash of its servers."""
    skill_digests: list[str]
    """Each skill is trusted by itself, so that a change to one takes nothing else away."""


def merge_entries(lists: Iterable[ServerList]) -> dict[str, ServerEntry | None]:
    """Return the entries of all the lists by id. A later list's entry replaces an earlier one's."""
    entries: dict[str, ServerEntry | None] = {}
    for server_list in lists:
        entries.update(server_list.entries)
    return entries


def fingerprint(entries: dict[str, ServerEntry | None]) -> str:
    """Return the hash that trust is granted to. Any change in how it is worked out would end all trust."""
    fields = [entry and entry.trusted_fields() for entry in entries.values()]
    fields_hash = _sha256(json.dumps(fields, sort_keys=True))[:32]
    return _sha256(json.dumps([list(entries), fields_hash]))


def review(folder: str) -> Review:
    """Read a project's files. Raises BadInput if it has none, or if one is malformed."""
    folder = os.path.realpath(folder)
    files = [f"{folder}/{name}" for name in PROJECT_FILES if os.path.exists(f"{folder}/{name}")]
    lists = [parse_servers(read_text(path), path) for path in files]
    entries = merge_entries(lists)
    lines = []
    for entry_id, entry in entries.items():
        if entry is None:
            lines.append(f"{entry_id}: switched off")
        else:
            lines.append(entry.describe())
    for server_list in lists:
        lines += server_list.problems

    skill_digests = []
    for shelf in project_shelves(folder):
        contents = shelf.read()
        if contents.skills or contents.problems:
            files.append(shelf.path)
        for skill in contents.skills:
            lines.append(f"skill {skill.name}: {clip(skill.description, SHOWN_DESCRIPTION)}")
            skill_digests.append(skill.digest)
        lines += contents.problems
    if not files:
        missing = ", no ".join(reversed(PROJECT_FILES))
        raise BadInput(f"{folder} has no {missing} and no skills, so there is nothing to trust.")
    return Review(folder, files, lines, fingerprint(entries), skill_digests)


def grant(paths: Paths, review: Review) -> None:
    """Store the user's trust in exactly what was reviewed."""
    path = trust_file(paths, review.folder)
    content = json.dumps({"folder": review.folder, "digest": review.fingerprint, "skills": review.skill_digests}) + "\n"
    try:
        for folder in (paths.config, paths.trusted):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        Disk().replace(path, content.encode())
    except OSError as error:
        raise InfinityError(f"{path} cannot be written: {error.strerror}.") from None


def trust_file(paths: Paths, folder: str) -> str:
    """Return the path of the file that holds a folder's trust."""
    folder_hash = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
    return f"{paths.trusted}/{folder_hash}.json"


def parse_trust(text: str, path: str) -> str:
    """Return the fingerprint in a trust file, or nothing if the file is empty or damaged."""
    try:
        return str(json.loads(text)["digest"])
    except (ValueError, LookupError, TypeError):
        return ""


class TrustedSkillFiles:
    """What the trust files say about skills. Each is read again only when it has changed."""

    def __init__(self, paths: Paths) -> None:
        self._lock = threading.Lock()
        self._file_of = lru_cache(KEPT_FOLDERS)(lambda folder: UserFile(trust_file(paths, folder), _parse_skills))

    def digests(self, folder: str) -> frozenset[str]:
        """Return the digests of a project's trusted skills. This blocks."""
        with self._lock:
            return self._file_of(folder).get()


def _parse_skills(text: str, path: str) -> frozenset[str]:
    try:
        return frozenset(json.loads(text)["skills"])
    except (ValueError, LookupError, TypeError):
        return frozenset()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
