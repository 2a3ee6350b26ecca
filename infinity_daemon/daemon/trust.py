"""A project's tool servers count only once the user has seen them, and only for as long as they stay the same."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from infinity_daemon.daemon.rap_json import Entry, ServerList, digest, parse_servers
from infinity_daemon.daemon.user_files import read_text
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.paths import Paths
from infinity_daemon.stores.disk import Disk

PROJECT_FILES = (".mcp.json", ".infinity/rap.json")
"""Of two entries with one id, the later file's is used."""


@dataclass(frozen=True, slots=True)
class Review:
    folder: str
    files: list[str]
    entries: list[str]
    digest: str


def merged(lists: Iterable[ServerList]) -> dict[str, Entry | None]:
    return {key: entry for servers in lists for key, entry in servers.entries.items()}


def fingerprint(entries: dict[str, Entry | None]) -> str:
    return hashlib.sha256(json.dumps([list(entries), digest(*entries.values())]).encode()).hexdigest()


def review(folder: str) -> Review:
    folder = os.path.realpath(folder)
    files = [path for name in PROJECT_FILES if os.path.exists(path := f"{folder}/{name}")]
    if not files:
        raise BadInput(f"{folder} has no {' and no '.join(reversed(PROJECT_FILES))}, so there is nothing to trust.")
    lists = [parse_servers(read_text(path), path) for path in files]
    entries = merged(lists)
    lines = [entry.describe() if entry else f"{key}: switched off" for key, entry in entries.items()]
    problems = [problem for servers in lists for problem in servers.problems]
    return Review(folder, files, lines + problems, fingerprint(entries))


def grant(paths: Paths, review: Review) -> None:
    path = trust_file(paths, review.folder)
    try:
        for folder in (paths.config, os.path.dirname(path)):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        Disk().replace(path, json.dumps({"folder": review.folder, "digest": review.digest}).encode() + b"\n")
    except OSError as error:
        raise InfinityError(f"{path} cannot be written: {error.strerror}.") from None


def trust_file(paths: Paths, folder: str) -> str:
    return f"{paths.config}/trusted/{hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]}.json"


def parse_trust(text: str, path: str) -> str:
    """The fingerprint that was trusted."""
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(text)["digest"])
    return ""
