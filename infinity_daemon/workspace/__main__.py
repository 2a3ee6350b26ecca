"""`python -P -m infinity_daemon.workspace FOLDER` serves the workspace tools over RAP."""

import argparse
import os

from infinity_daemon.rap.server import serve_tools
from infinity_daemon.workspace.policy import Boundary
from infinity_daemon.workspace.toolset import workspace_tools


def main() -> None:
    parser = argparse.ArgumentParser("python -P -m infinity_daemon.workspace", description="Serve a folder over RAP.")
    parser.add_argument("folder")
    parser.add_argument("--sandbox", action="store_true", help="run commands in bubblewrap")
    parser.add_argument("--hide", action="append", default=[], metavar="PATH", help="keep this out of sight")
    parser.add_argument("--protect", action="append", default=[], metavar="PATH", help="write here only if approved")
    given = parser.parse_args()
    if not os.path.isdir(given.folder):
        raise SystemExit(f"{given.folder} is not a folder. Create it, or name another.")
    serve_tools("workspace", workspace_tools(Boundary(given.folder, given.protect, given.hide), sandbox=given.sandbox))


if __name__ == "__main__":
    main()
