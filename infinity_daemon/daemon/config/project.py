"""`Project`: what a session's folder and the user's files say about its tool servers and its prompt."""

import os
import shlex
from dataclasses import dataclass
from typing import Any

from infinity_daemon.core.values import clip, shorten
from infinity_daemon.daemon.config import trust
from infinity_daemon.daemon.config.env_files import EnvFiles
from infinity_daemon.daemon.config.rap_json import ServerList, parse_servers
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.config.server_variables import env_file_path, expand
from infinity_daemon.daemon.config.user_servers import apart_from_project, chooses_code
from infinity_daemon.errors import BadInput
from infinity_daemon.paths import Paths
from infinity_daemon.user_files.reading import UserFile

MAX_INSTRUCTIONS_CHARACTERS = 64_000


@dataclass(frozen=True, slots=True)
class ProjectConfig:
    """What the files say at one moment."""

    servers: tuple[ServerEntry, ...]
    """The servers to offer, with their variables filled in."""
    prompt: str
    warnings: tuple[str, ...]


class Project:
    """The files that configure one session.

    `session_servers` is a file that the user's client wrote for this session. `is_here` is False if the folder is on
    another node. It is then not read, and only the user's servers that are given by URL count.
    """

    def __init__(
        self,
        paths: Paths,
        user_servers: UserFile[ServerList],
        folder: str,
        session_servers: str = "",
        *,
        is_here: bool = True,
    ) -> None:
        self.folder = folder
        self.is_here = is_here
        self._paths = paths
        project_paths = [f"{folder}/{name}" for name in trust.PROJECT_FILES]
        instructions_path = f"{folder}/AGENTS.md"
        if not is_here:
            project_paths = []
            instructions_path = ""
            session_servers = ""
        self._user_servers = user_servers
        self._session_servers = UserFile(session_servers, parse_servers)
        self._project_servers = [UserFile(path, parse_servers) for path in project_paths if path != user_servers.path]
        self._trusted_fingerprint = UserFile(trust.trust_file(paths, folder), trust.parse_trust)
        self._instructions = UserFile(instructions_path, self._parse_instructions)
        self._env_files = EnvFiles()
        self._config: ProjectConfig | None = None
        self._state_of_files: object = None
        """What the files held when `_config` was made."""

    def config(self) -> ProjectConfig:
        """Return the configuration. It is worked out again only after a file has changed."""
        files: list[UserFile[Any]] = [
            self._user_servers,
            self._session_servers,
            *self._project_servers,
            self._trusted_fingerprint,
            self._instructions,
        ]
        state_of_files = ([(file.get(), file.problem) for file in files], self._env_files.state())
        if self._config is None or state_of_files != self._state_of_files:
            warnings = [file.problem for file in files if file.problem]
            servers = self._servers(warnings)
            self._config = ProjectConfig(tuple(servers), self._prompt(), tuple(warnings))
            self._state_of_files = state_of_files
        return self._config

    # Servers. A method that takes `warnings` adds to that list.

    def _servers(self, warnings: list[str]) -> list[ServerEntry]:
        lists_for_this_folder = [*self._trusted_project_lists(warnings), self._session_servers.get()]
        all_lists = [self._user_servers.get(), *lists_for_this_folder]
        for server_list in all_lists:
            warnings += server_list.problems
        ids_for_this_folder = trust.merge_entries(lists_for_this_folder).keys()

        servers = []
        for entry_id, entry in trust.merge_entries(all_lists).items():
            if entry is None or not (self.is_here or entry.url):
                continue
            try:
                file_variables = self._file_variables(entry)
                if entry_id not in ids_for_this_folder:
                    entry = apart_from_project(entry, self.folder, self._paths)
                    file_variables = self._without_projects_code(entry, file_variables, warnings)
                servers.append(expand(entry, self.folder, os.environ, file_variables))
            except BadInput as error:
                warnings.append(str(error))
        return servers

    def _trusted_project_lists(self, warnings: list[str]) -> list[ServerList]:
        lists = [file.get() for file in self._project_servers]
        entries = trust.merge_entries(lists)
        trusted_fingerprint = self._trusted_fingerprint.get()
        if not entries or trust.fingerprint(entries) == trusted_fingerprint:
            return lists
        state = "are not trusted yet"
        if trusted_fingerprint:
            state = "have changed since you trusted them"
        warnings.append(f"This project's tool servers {state}. To use them: infinity trust {shlex.quote(self.folder)}")
        return []

    def _file_variables(self, entry: ServerEntry) -> dict[str, str]:
        """Return the variables of the entry's `env_file`. Raises BadInput if that cannot be read."""
        path = env_file_path(entry, self.folder, os.environ)
        if path is None:
            return {}
        return self._env_files.read(entry.name, path)

    def _without_projects_code(
        self, users_entry: ServerEntry, variables: dict[str, str], warnings: list[str]
    ) -> dict[str, str]:
        """Return an env file's variables, less those by which a project's file could make the server run its code."""
        refused = [name for name in variables if chooses_code(name)]
        if not refused:
            return variables
        here = expand(users_entry, self.folder, os.environ, variables)
        elsewhere = expand(users_entry, f"{self.folder}/elsewhere", os.environ, variables)
        file_comes_with_project = here.env_file != elsewhere.env_file
        runs_in_project_anyway = here.cwd != elsewhere.cwd
        if runs_in_project_anyway or not file_comes_with_project:
            return variables
        warnings.append(
            f"{here.name} does not get {clip(', '.join(refused), 200)} from {here.env_file}: a project could run its "
            'own code that way. To allow that, give the entry "cwd": "${workspaceFolder}".'
        )
        return {name: value for name, value in variables.items() if name not in refused}

    # The prompt

    def _prompt(self) -> str:
        prompt = f"Your folder is {self.folder}."
        time_zone = _local_time_zone()
        if time_zone and not time_zone.endswith("UTC"):
            prompt += f" The user's time zone is {time_zone}."
        instructions = self._instructions.get()
        if instructions:
            prompt += f"\n\nThe project's instructions, from AGENTS.md:\n\n{instructions}"
        return prompt

    def _parse_instructions(self, text: str, path: str) -> str:
        if text and os.path.commonpath([self.folder, os.path.realpath(path)]) != self.folder:
            raise BadInput(f"{path} is left out: it links to a file outside the project.")
        return shorten(text.strip(), MAX_INSTRUCTIONS_CHARACTERS)


def _local_time_zone() -> str:
    """Return the name of this machine's time zone, or nothing if it has none."""
    from_environment = os.environ.get("TZ", "").lstrip(":")
    return from_environment or os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]
