"""`Instructions`: tells the model its folder, the user's time zone, and what the AGENTS.md files say."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.features.instructions.files import FILE_NAMES, InstructionFiles, Reading
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Check, Feature, LocalFacts
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.function import call_without_blocking

KEPT_FOLDERS = 256


class Instructions(Feature):
    """Adds instructions to the system prompt. `own_file` has the user's own, which come first in every session."""

    name = "instructions"

    def __init__(self, system: System, own_file: str | os.PathLike[str] | None = None) -> None:
        self._system = system
        self._own_path = os.path.abspath(os.path.expanduser(own_file)) if own_file else None
        self._files_for = lru_cache(KEPT_FOLDERS)(partial(InstructionFiles, self._own_path))

    async def _read(self, folder: str | None) -> Reading:
        # Off the event loop, since the folder may lie on a mount that hangs.
        reading: Reading = await call_without_blocking(self._files_for(folder).read)
        return reading

    async def read_local(self, folder: str) -> LocalFacts:
        reading = await self._read(folder)
        return {"text": reading.prompt, "warnings": reading.warnings, "timezone": self._system.clock.timezone}

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        if session.folder is None:
            if self._own_path is None:
                return config
            reading = await self._read(None)
            return config.extended(prompt=reading.prompt, warnings=reading.warnings)
        facts = await self._system.local_facts(self, session)
        prompt = f"Your folder is {session.folder}."
        own_timezone = self._system.clock.timezone
        timezone = facts.get("timezone", own_timezone)
        if timezone != own_timezone:
            config = replace(config, timezone=timezone)
        if not timezone.endswith("UTC"):
            prompt += f" The user's time zone is {timezone}."
        if text := facts.get("text"):
            prompt += f"\n\n{text}"
        return config.extended(prompt=prompt, warnings=facts.get("warnings", ()))

    async def protected_paths(self, session_id: str) -> Collection[str]:
        """Return the files that steer later sessions, so that no outside text gets there unasked."""
        folder = (await (await self._system.thread(session_id)).session()).folder
        paths = [f"{folder}/{depth}{name}" for depth in ("", "*/") for name in FILE_NAMES] if folder else []
        return [self._own_path, *paths] if self._own_path else paths

    async def checks(self, folder: str | None) -> Sequence[Check]:
        reading = await self._read(folder)
        if reading.warnings:
            return [Check(name=self.name, ok=False, detail=warning) for warning in reading.warnings]
        if reading.paths:
            return [Check(name=self.name, ok=True, detail=f"From {', '.join(reading.paths)}.")]
        return []
