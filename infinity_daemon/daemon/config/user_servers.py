"""`apart_from_project`: keep the user's own servers from running what a cloned project has put in their way.

`npx`, `uv run`, `python -m`, version managers and many others take code or settings from their working folder and
from the folders above it. The user's servers start unasked in every session, so one that might do so starts outside
the project, unless its entry has a `cwd`. RAP servers expect the project's `.infinity`, and get it where that is safe.
"""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile

from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.config.server_files import words_of
from infinity_daemon.paths import Paths

_RUNS_PYTHON_MODULE = re.compile(r"python[\d.]*['\"]?( -\w+)* -[mc] ")
_START_OF_RELATIVE_PATH = re.compile(r"(?:^|(?<==))(?P<dots>\.\.?)(?=/|$)")
_LAUNCHER = re.compile(
    r"""
    np[mx] | pnp[mx] | yarn(pkg)? | bunx? | deno | tsx | ts-node | corepack | uvx? | pipx? | pipenv | poetry | pdm
    | hatch | rye | pixi | tox | nox | conda | (micro)?mamba | cargo | go | bundle | rake | gradlew? | mvnw? | dotnet
    | composer | mix | make | just | task | mise | asdf | direnv | volta | nix.* | devbox | docker-compose | compose
    | git | java | (ba|da|z|k|fi)?sh
    """,
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"\w+=")
_SCRIPT_NAME = re.compile(r".*\.(py|[cm]?[jt]s|rb|pl|php|lua|jar|sh)")
_SHELL_SCRIPT = re.compile(rb"#!.*\b(ba|da|z|k)?sh\b")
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
    if entry.kind == "rap_command" and _may_take_code_from_folder(entry):
        # A RAP server keeps its state in its working folder, so each project gets one of its own.
        project_key = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
        return replace(entry, private_folder=f"{paths.data}/servers/{project_key}")
    return entry


def _may_take_code_from_folder(entry: ServerEntry) -> bool:
    """Return False only for a plain command: one installed program, which is no launcher, with no relative path."""
    words = words_of(entry)
    command = list(dropwhile(_ASSIGNMENT.match, words))
    has_shell_syntax = re.search(r"[;&|<>(`\n]", entry.command[0])
    if not command or has_shell_syntax or any(map(_is_relative_path, words)):
        return True
    if any(_LAUNCHER.fullmatch(os.path.basename(word)) for word in command):
        return True
    return _is_shell_script(command[0])


def _is_relative_path(word: str) -> bool:
    value = word.rpartition("=")[2]
    if value.startswith(("/", "~", "$")) or "://" in value:
        return False
    return "/" in value or value in (".", "..") or _SCRIPT_NAME.fullmatch(value) is not None


def _is_shell_script(program: str) -> bool:
    """Return whether a program is a wrapper or a version manager's shim, which could run anything."""
    path = shutil.which(os.path.expanduser(program))
    if path:
        with suppress(OSError), open(path, "rb") as file:
            return "/shims/" in path or _SHELL_SCRIPT.match(file.readline(200)) is not None
    return True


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
