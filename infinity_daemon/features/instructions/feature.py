"""`Instructions`: tells the model its folder, the user's time zone, and what the project's AGENTS.md says."""

import os
import threading
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.core.values import shorten
from infinity_daemon.errors import BadInput
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Feature, LocalFacts
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.user_files.reading import UserFile

MAX_INSTRUCTIONS_CHARACTERS = 64_000
KEPT_FOLDERS = 256


class _Reading(NamedTuple):
    text: str = ""
    warnings: tuple[str, ...] = ()


class _InstructionsFile:
    """One folder's AGENTS.md, which keeps its last good text while it is broken."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._file = UserFile(f"{folder}/AGENTS.md", self._parse)
        self._lock = threading.Lock()

    def read(self) -> _Reading:
        """Look at the file. This blocks."""
        with self._lock:
            text = self._file.get()
            if self._file.problem:
                return _Reading(text, (self._file.problem,))
            return _Reading(text)

    def _parse(self, text: str, path: str) -> str:
        if not text:
            return ""
        folder = os.path.realpath(self._folder)
        if os.path.commonpath([folder, os.path.realpath(path)]) != folder:
            raise BadInput(f"{path} is left out: it links to a file outside the project.")
        return shorten(text.strip(), MAX_INSTRUCTIONS_CHARACTERS)


class Instructions(Feature):
    name = "instructions"

    def __init__(self, system: System) -> None:
        self._system = system
        self._file_of = lru_cache(KEPT_FOLDERS)(_InstructionsFile)

    async def read_local(self, folder: str) -> LocalFacts:
        # Off the event loop, since the folder may lie on a mount that hangs.
        reading: _Reading = await call_without_blocking(self._file_of(folder).read)
        return {"text": reading.text, "warnings": reading.warnings, "timezone": self._system.clock.timezone}

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        if session.folder is None:
            return config
        facts = await self._system.local_facts(self, session)
        prompt = f"Your folder is {session.folder}."
        own_timezone = self._system.clock.timezone
        timezone = facts.get("timezone", own_timezone)
        if timezone != own_timezone:
            config = replace(config, timezone=timezone)
        if not timezone.endswith("UTC"):
            prompt += f" The user's time zone is {timezone}."
        if text := facts.get("text"):
            prompt += f"\n\nThe project's instructions, from AGENTS.md:\n\n{text}"
        return config.extended(prompt=prompt, warnings=facts.get("warnings", ()))
