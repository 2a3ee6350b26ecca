"""The rules of `[permissions]`: `UserRules` has those for all sessions, and `FolderRules` adds those for one folder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.daemon.config.kept_rules import add_folder_rules
from infinity_daemon.daemon.config.settings import RuleSettings, Settings
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Feature, LocalFacts
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.tools.permissions import Permissions
from infinity_daemon.user_files.reading import UserFile
from infinity_daemon.workspace.policy import within


class UserRules:
    """A `ThreadConfigSource` with the rules of `[permissions]`, as they are now."""

    def __init__(self, settings: UserFile[Settings]) -> None:
        self._settings = settings

    async def resolve(self, thread_id: str) -> ThreadConfig:
        permissions = self._settings.get().permissions
        return _config_with(permissions.allow, permissions.deny)


@lru_cache(1)
def _config_with(allow: tuple[str, ...], deny: tuple[str, ...]) -> ThreadConfig:
    return ThreadConfig(permissions=Permissions(allow, deny))


class FolderRules(Feature):
    """The rules of `[permissions.folders]`, as the machine with the folder has them. "Always" adds to them."""

    name = "folder-rules"

    def __init__(self, system: System, settings: UserFile[Settings]) -> None:
        self._system = system
        self._settings = settings

    async def read_local(self, folder: str) -> LocalFacts:
        tables = self._settings.get().permissions.folders
        if not tables:
            return {}
        facts: LocalFacts = await call_without_blocking(_rules_for, folder, tables)
        return facts

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        if session.folder is None:
            return config
        permissions = config.permissions
        if rules := await self._system.local_facts(self, session):
            permissions = permissions.extended(rules["allow"], rules["deny"])
        return replace(config, permissions=permissions, keep_rules=partial(self._keep, session.folder))

    async def _keep(self, folder: str, rules: Sequence[str]) -> None:
        await call_without_blocking(add_folder_rules, self._settings.path, folder, rules)


def _rules_for(folder: str, tables: Mapping[str, RuleSettings]) -> LocalFacts:
    """Return the rules for a folder and for those above it. This blocks."""
    real_folder = os.path.realpath(folder)
    found = [table for name, table in tables.items() if within(real_folder, os.path.realpath(os.path.expanduser(name)))]
    if not found:
        return {}
    return {
        "allow": [rule for table in found for rule in table.allow],
        "deny": [rule for table in found for rule in table.deny],
    }
