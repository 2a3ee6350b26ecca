"""`Project`: what a session's folder and the user's files say about its tool servers."""

import os
import shlex
import threading
from dataclasses import dataclass
from typing import NamedTuple

from infinity_daemon.core.values import clip
from infinity_daemon.daemon.config import trust
from infinity_daemon.daemon.config.env_files import EnvFiles
from infinity_daemon.daemon.config.rap_json import ServerList, parse_servers
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.config.server_variables import env_file_path, expand
from infinity_daemon.daemon.config.user_servers import apart_from_project, chooses_code
from infinity_daemon.errors import BadInput
from infinity_daemon.paths import Paths
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.user_files.reading import UserFile


@dataclass(frozen=True, slots=True)
class ProjectConfig:
    """What the files say at one moment."""

    servers: tuple[ServerEntry, ...]
    """The servers to offer, with their variables filled in."""
    warnings: tuple[str, ...]


class _Sources(NamedTuple):
    """All that a configuration depends on."""

    user_list: ServerList
    project_lists: list[ServerList]
    given_list: ServerList
    trusted_fingerprint: str
    state_of_env_files: object
    problems: list[str]


class Project:
    """The files that list one session's tool servers.

    `is_here` is False if the folder is on another node. It is then not read, and only the user's servers that are
    given by URL count.
    """

    def __init__(self, paths: Paths, user_servers: UserFile[ServerList], folder: str, *, is_here: bool = True) -> None:
        self.folder = folder
        self.is_here = is_here
        self.given_servers = ServerList()
        """The servers that the user's client has given to this session."""
        self.secret_variables: list[str] = []
        """The variables in which the lists that count for this folder keep OAuth clients' secrets."""
        self._paths = paths
        self._user_servers = user_servers
        self._project_files: list[UserFile[ServerList]] = []
        if is_here:
            project_paths = [f"{folder}/{name}" for name in trust.PROJECT_FILES]
            self._project_files = [UserFile(path, parse_servers) for path in project_paths if path != user_servers.path]
        self._trust_file = UserFile(trust.trust_file(paths, folder), trust.parse_trust)
        self._env_files = EnvFiles()
        self._lock = threading.Lock()
        self._config = ProjectConfig((), ())
        self._sources: _Sources | None = None
        """What `_config` was made from."""

    async def config(self) -> ProjectConfig:
        """Return the configuration. It is worked out again only after a file has changed."""
        # The user's file is read here, since its listeners need the event loop. The project's are read off the loop,
        # since the folder may lie on a mount that hangs.
        user_list = self._user_servers.get()
        config: ProjectConfig = await call_without_blocking(self._update, user_list, self._user_servers.problem)
        return config

    def _update(self, user_list: ServerList, user_problem: str | None) -> ProjectConfig:
        with self._lock:
            sources = self._read_sources(user_list, user_problem)
            if sources != self._sources:
                warnings = list(sources.problems)
                servers = self._servers(sources, warnings)
                self._config = ProjectConfig(tuple(servers), tuple(warnings))
                self._sources = sources
            return self._config

    def _read_sources(self, user_list: ServerList, user_problem: str | None) -> _Sources:
        project_lists = [file.get() for file in self._project_files]
        problems = [user_problem, *(file.problem for file in self._project_files)]
        trusted_fingerprint = ""
        if any(server_list.entries for server_list in project_lists):
            trusted_fingerprint = self._trust_file.get()
            problems.append(self._trust_file.problem)
        return _Sources(
            user_list=user_list,
            project_lists=project_lists,
            given_list=self.given_servers,
            trusted_fingerprint=trusted_fingerprint,
            state_of_env_files=self._env_files.state(),
            problems=[problem for problem in problems if problem],
        )

    # A method that takes `warnings` adds to that list.

    def _servers(self, sources: _Sources, warnings: list[str]) -> list[ServerEntry]:
        lists_for_this_folder = [*self._trusted_project_lists(sources, warnings), sources.given_list]
        all_lists = [sources.user_list, *lists_for_this_folder]
        self.secret_variables = [name for server_list in all_lists for name in server_list.secret_variables]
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

    def _trusted_project_lists(self, sources: _Sources, warnings: list[str]) -> list[ServerList]:
        entries = trust.merge_entries(sources.project_lists)
        if not entries or trust.fingerprint(entries) == sources.trusted_fingerprint:
            return sources.project_lists
        state = "are not trusted yet"
        if sources.trusted_fingerprint:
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
