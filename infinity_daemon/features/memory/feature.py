"""`Memory`: keeps an index of what agents have remembered in every thread's view, and lets them change it."""

import os
from collections.abc import Collection, Sequence

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.features.memory.folder import MAX_INDEX_CHARACTERS, Contents, MemoryFolder
from infinity_daemon.features.memory.routes import MemoryRoutes
from infinity_daemon.features.memory.tools import Forget, ReadMemory, Remember, RememberInRun
from infinity_daemon.features.memory.topic import topic_text
from infinity_daemon.net.routes import Route, routes_of
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Check, Feature, LocalFacts
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.function import call_without_blocking

NEARLY_FULL = 0.95
"""From this share of the index's limit on, a usual entry may no longer fit."""


class Memory(Feature):
    """One memory for all sessions, in `folder`. That is made when something is first remembered."""

    name = "memory"

    def __init__(self, system: System, folder: str | os.PathLike[str]) -> None:
        self._system = system
        self._folder = MemoryFolder(os.path.abspath(os.path.expanduser(folder)))
        self._remember = Remember(system, self._folder)
        self._remember_in_run = RememberInRun(system, self._folder)
        self._forget = Forget(system, self._folder)
        self._read_memory = ReadMemory(self._folder)

    async def _contents(self) -> Contents:
        # The look for a change is made on the event loop, as for config.toml: a thread would cost each round more.
        return self._folder.unchanged_contents() or await call_without_blocking(self._folder.read)

    async def _facts(self) -> LocalFacts:
        contents = await self._contents()
        return {"text": topic_text(self._folder.path, contents), "warnings": contents.problems}

    async def read_local(self, folder: str) -> LocalFacts:
        return await self._facts()

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        if self._system.can_reach_folder_of(session):
            facts = await self._system.local_facts(self, session)
        elif self._system.node is None:
            facts = await self._facts()
        else:
            return config  # The session belongs to no node, and each node may have a memory of its own.
        is_fresh_run = any(job.is_fresh for job in config.jobs)  # Any other run shares its conversation's cache.
        tools: list[Tool] = [self._remember_in_run if is_fresh_run else self._remember, self._forget]
        if not any(tool.name == "read_file" for tool in config.tools):
            tools.append(self._read_memory)
        config = config.extended(tools, warnings=facts.get("warnings", ()))
        return config.with_topic(self.name, facts.get("text", ""))

    async def protected_paths(self, session_id: str) -> Collection[str]:
        # For every thread, since a file tool could also write any date and source.
        return await self.readable_paths(session_id)

    async def readable_paths(self, session_id: str) -> Collection[str]:
        paths: list[str] = await call_without_blocking(self._folder.real_paths)
        return paths

    def routes(self) -> Sequence[Route]:
        return routes_of(MemoryRoutes(self._system, self._folder))

    async def checks(self, folder: str | None) -> Sequence[Check]:
        contents = await self._contents()
        if contents.problems:
            return [Check(name=self.name, ok=False, detail=problem) for problem in contents.problems]
        used = f"{self._folder.index_path} has {len(contents.index_text):,} of {MAX_INDEX_CHARACTERS:,} characters."
        if len(contents.index_text) > NEARLY_FULL * MAX_INDEX_CHARACTERS:
            return [Check(name=self.name, ok=False, detail=f"{used} Make room with `infinity memory edit`.")]
        return [Check(name=self.name, ok=True, detail=used)]
