"""`python -P -m infinity_daemon.workspace FOLDER` serves the workspace tools over RAP."""

import argparse
import os

from infinity_daemon.rap.server import serve_tools
from infinity_daemon.workspace.policy import Boundary
from infinity_daemon.workspace.seen_versions import SeenVersions
from infinity_daemon.workspace.toolset import workspace_tools


def main() -> None:
    parser = argparse.ArgumentParser("python -P -m infinity_daemon.workspace", description="Serve a folder over RAP.")
    parser.add_argument("folder")
    parser.add_argument("--sandbox", action="store_true", help="run commands in bubblewrap")
    parser.add_argument("--hide", action="append", default=[], metavar="PATH", help="keep this out of sight")
    parser.add_argument("--protect", action="append", default=[], metavar="PATH", help="write here only if approved")
    parser.add_argument("--seen", metavar="FOLDER", help="record here what each thread has read, and not in memory")
    options = parser.parse_args()
    if not os.path.isdir(options.folder):
        raise SystemExit(f"{options.folder} is not a folder. Create it, or name another.")
    boundary = Boundary(options.folder, options.protect, options.hide)
    tools = workspace_tools(boundary, sandbox=options.sandbox, seen=SeenVersions(options.seen))
    serve_tools("workspace", tools)


if __name__ == "__main__":
    main()
