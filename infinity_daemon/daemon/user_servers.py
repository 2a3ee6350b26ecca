"""`apart_from_project`: keep the user's own servers from running what a cloned project has put in their way.

`npx`, `uv run`, `python -m`, version managers and many others take code or settings from their working folder and
from the folders above it. The user's servers start unasked in every session, so none of them starts in the project
unless its entry has a `cwd` that says so.
"""

import hashlib
import os
import re
from dataclasses import replace

from infinity_daemon.daemon.server_entry import ServerEntry
from infinity_daemon.paths import Paths

_RUNS_PYTHON_MODULE = re.compile(r"python[\d.]*['\"]?( -\w+)* -[mc] ")
_START_OF_RELATIVE_PATH = re.compile(r"(?:^|(?<==))(?P<dots>\.\.?)(?=/|$)")
_CHOOSES_CODE = re.compile(
    r"""
    .*PATH | .*HOME | .*_PROXY | .*_(OPTS|OPTIONS) | SHELL | SHELLOPTS | ENV | PS4 | TMPDIR
    | (BASH|LD|DYLD|XDG|SSL|OPENSSL|GIT|DOCKER|ASDF|MISE|PYENV|NVM|VOLTA|COREPACK)_.*
    | (NPM_CONFIG|YARN|PNPM|BUN|DENO|UV|PIP|PIPX|CONDA|GEM|BUNDLE|CARGO|RUSTUP|DOTNET)_.*
    | NODE_(?!ENV$).* | (PYTHON|PERL|RUBY|RUSTC).* | VIRTUAL_ENV | GO(PROXY|FLAGS|ROOT|ENV|TOOLCHAIN)
    """,
    re.VERBOSE | re.IGNORECASE,
)


def apart_from_project(entry: ServerEntry, folder: str, paths: Paths) -> ServerEntry:
    """Return one of the user's entries, not yet expanded, changed to run outside the session's folder."""
    if entry.cwd:
        return entry
    if _RUNS_PYTHON_MODULE.search(" ".join(entry.command)):
        entry = replace(entry, env={"PYTHONSAFEPATH": "1", **entry.env})
    if entry.kind == "mcp_command":
        return replace(entry, cwd="~", command=tuple(map(_anchored_in_project, entry.command)))
    if entry.kind == "rap_command":
        # A RAP server keeps its state in its working folder, so each project gets one of its own.
        project_key = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
        return replace(entry, private_folder=f"{paths.data}/servers/{project_key}")
    return entry


def chooses_code(variable: str) -> bool:
    """Return whether a variable is one by which loaders, interpreters or package managers find what to run."""
    return _CHOOSES_CODE.fullmatch(variable) is not None


def _anchored_in_project(word: str) -> str:
    """Return an argument such as `.` or `--root=./docs` with the meaning that it has in the session's folder."""

    def anchor(start: re.Match[str]) -> str:
        if start["dots"] == ".":
            return "${workspaceFolder}"
        return "${workspaceFolder}/.."

    return _START_OF_RELATIVE_PATH.sub(anchor, word)
