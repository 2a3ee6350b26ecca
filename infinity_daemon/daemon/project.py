"""What a session's folder and the user's files say about its tools and its prompt."""

import os
import re
import shlex
from dataclasses import dataclass, replace
from typing import Any

from infinity_daemon.core.values import shorten
from infinity_daemon.daemon import trust
from infinity_daemon.daemon.rap_json import Entry, ServerList, expand, parse_servers
from infinity_daemon.daemon.user_files import UserFile
from infinity_daemon.errors import BadInput
from infinity_daemon.paths import Paths

LONGEST_INSTRUCTIONS = 64_000


@dataclass(frozen=True, slots=True)
class Wishes:
    servers: tuple[Entry, ...]
    prompt: str
    warnings: tuple[str, ...]


class Project:
    def __init__(
        self,
        paths: Paths,
        user_servers: UserFile[ServerList],
        folder: str,
        session_servers: str = "",
        *,
        is_here: bool = True,
    ) -> None:
        """`session_servers` is a file that the user's client wrote for one session. A folder that is on another node
        is not read, and then only the user's servers that are given by URL count."""
        self.folder, self._user, self.is_here = folder, user_servers, is_here
        self._given = UserFile(session_servers if is_here else "", parse_servers)
        own = [f"{folder}/{name}" for name in trust.PROJECT_FILES if is_here]
        self._own = [UserFile(path, parse_servers) for path in own if path != user_servers.path]
        self._trust = UserFile(trust.trust_file(paths, folder), trust.parse_trust)
        self._instructions = UserFile(f"{folder}/AGENTS.md" if is_here else "", self._parse_instructions)
        self._read: object = None
        self._wishes: Wishes

    def wishes(self) -> Wishes:
        """The same object for as long as no file changes."""
        files: list[UserFile[Any]] = [self._user, self._given, *self._own, self._trust, self._instructions]
        if (read := [(file.get(), file.problem) for file in files]) != self._read:
            self._read = read
            warnings = [file.problem for file in files if file.problem]
            self._wishes = Wishes(tuple(self._servers(warnings)), self._prompt(), tuple(warnings))
        return self._wishes

    def _servers(self, warnings: list[str]) -> list[Entry]:
        lists, own = [self._user.get()], [file.get() for file in self._own]
        if not (entries := trust.merged(own)) or trust.fingerprint(entries) == self._trust.get():
            lists += own
        else:
            state = "have changed since you trusted them" if self._trust.get() else "are not trusted yet"
            warnings.append(
                f"This project's tool servers {state}. To use them: infinity trust {shlex.quote(self.folder)}"
            )
        lists.append(self._given.get())
        warnings += [problem for servers in lists for problem in servers.problems]
        servers = []
        for entry in filter(None, trust.merged(lists).values()):
            if not (self.is_here or entry.url):
                continue
            try:
                trusted = any(entry in servers.entries.values() for servers in lists[1:])
                servers.append(expand(entry if trusted else _apart_from_project(entry), self.folder, os.environ))
            except BadInput as error:
                warnings.append(str(error))
        return servers

    def _prompt(self) -> str:
        prompt = f"Your folder is {self.folder}."
        if zone := os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]:
            prompt += "" if zone.endswith("UTC") else f" The user's time zone is {zone}."
        if instructions := self._instructions.get():
            prompt += f"\n\nThe project's instructions, from AGENTS.md:\n\n{instructions}"
        return prompt

    def _parse_instructions(self, text: str, path: str) -> str:
        if text and os.path.commonpath([self.folder, os.path.realpath(path)]) != self.folder:
            raise BadInput(f"{path} is left out: it links to a file outside the project.")
        return shorten(text.strip(), LONGEST_INSTRUCTIONS)


def _apart_from_project(entry: Entry) -> Entry:
    """`npx`, `uv run` and `python -m` run what they find in their folder, and the user has not vouched for this one."""
    if not entry.cwd and re.search(r"python[\d.]*['\"]?( -\w+)* -[mc] ", " ".join(entry.command)):
        entry = replace(entry, env={"PYTHONSAFEPATH": "1", **entry.env})
    names_project = any(re.search(r"(^|=)\.\.?(/|$)", word) for word in entry.command)
    return replace(entry, cwd="~") if entry.kind == "mcp_command" and not (entry.cwd or names_project) else entry
