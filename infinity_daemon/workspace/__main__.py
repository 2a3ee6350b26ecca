"""`python -P -m infinity_daemon.workspace FOLDER` serves the workspace tools over RAP."""

import argparse
import os
from collections.abc import Collection

from infinity_daemon.rap.server import serve_tools
from infinity_daemon.stores.memory import InMemoryConversationStore
from infinity_daemon.stores.values import Values
from infinity_daemon.tools.base import Tool
from infinity_daemon.workspace.commands import RunCommand, RunningCommands
from infinity_daemon.workspace.file_tools import FileTools
from infinity_daemon.workspace.own_changes import OwnChanges
from infinity_daemon.workspace.seen_versions import SeenVersions
from infinity_daemon.workspace.work_folder import WorkFolder, WorkspaceServices


def served_tools(path: str, protected: Collection[str], hidden: Collection[str], *, sandbox: bool) -> list[Tool]:
    """Return the six tools for a server, which asks nobody, and remembers what has been read in memory."""
    values = Values(InMemoryConversationStore(), "seen")

    async def count_children(thread_id: str) -> int:
        return 0  # RAP does not say, so each child counts as having seen all that its parent has.

    async def find_protected() -> Collection[str]:
        return protected

    services = WorkspaceServices(
        hidden=hidden,
        seen=SeenVersions(lambda session_id: values, count_children),
        own_changes=OwnChanges(),
        environment=os.environ.copy,
    )
    folder = WorkFolder(os.path.realpath(path), services, find_protected, is_sandboxed=sandbox)
    return [*FileTools(folder).all(), RunCommand(folder, RunningCommands())]


def main() -> None:
    parser = argparse.ArgumentParser("python -P -m infinity_daemon.workspace", description="Serve a folder over RAP.")
    parser.add_argument("folder")
    parser.add_argument("--sandbox", action="store_true", help="run commands in bubblewrap")
    parser.add_argument("--hide", action="append", default=[], metavar="PATH", help="keep this out of sight")
    parser.add_argument("--protect", action="append", default=[], metavar="PATH", help="write here only if approved")
    options = parser.parse_args()
    if not os.path.isdir(options.folder):
        raise SystemExit(f"{options.folder} is not a folder. Create it, or name another.")
    serve_tools("workspace", served_tools(options.folder, options.protect, options.hide, sandbox=options.sandbox))


if __name__ == "__main__":
    main()
