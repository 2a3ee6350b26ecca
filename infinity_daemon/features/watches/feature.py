"""`Watches`: gives each session `watch_files` for its folder."""

from collections.abc import Sequence
from functools import lru_cache

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.features.watches.state import WatchStates
from infinity_daemon.features.watches.watch import WatchFiles, WatchServices
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Feature
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.jobs import JobDesk
from infinity_daemon.workspace.own_changes import OwnChanges
from infinity_daemon.workspace.policy import Boundary

KEPT_TOOLS = 256


class Watches(Feature):
    name = "watches"

    def __init__(self, system: System, desk: JobDesk, own_changes: OwnChanges, hidden: Sequence[str]) -> None:
        """`hidden` are the paths that no watch may see."""
        self._system = system
        self._services = WatchServices(WatchStates(system), system, desk)
        self._own_changes = own_changes
        self._hidden = hidden
        self._tool_for = lru_cache(KEPT_TOOLS)(self._make_tool)

    def tools(self, session: SessionInfo) -> Sequence[Tool]:
        return [self._tool_for(session.folder)] if self._system.can_reach_folder_of(session) else []

    def _make_tool(self, folder: str) -> Tool:
        return WatchFiles(Boundary(folder, hidden=self._hidden), self._services, self._own_changes)
