"""`installation_digest`: notices the changes to a server that its entry does not show, without booting it."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise

from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.config.server_files import words_of
from infinity_daemon.daemon.sessions.definitions import digest_of

MOST_NEIGHBOURS = 200
_SCRIPT_NAME = re.compile(r".*\.(py|[cm]?[jt]s|rb|pl|php|lua|jar|sh|dll)")
_NAMES_THE_LOGIN = re.compile(
    r"""
    _ | PWD | OLDPWD | SHLVL | LINES | COLUMNS | STY | WINDOW(ID)? | GPG_TTY | SECURITYSESSIONID | LaunchInstanceID
    | INVOCATION_ID | JOURNAL_STREAM | MANAGERPID.* | NOTIFY_SOCKET | XAUTHORITY | .*_PID
    | (SSH|TMUX|TERM|ITERM|KITTY|WEZTERM|ALACRITTY|KONSOLE|GNOME_TERMINAL|VSCODE|WT|XPC|DBUS|SYSTEMD|XDG_SESSION)(_.*)?
    """,
    re.VERBOSE,
)
"""The variables that differ from one terminal or one start of a service to the next, and that configure no server."""


def installation_digest(entry: ServerEntry, folder: str, inherited: Mapping[str, str]) -> str:
    """Return a digest of the variables that a command inherits, and of the state of its programs and scripts.

    `folder` is where it runs. This looks at files, so call it off the event loop.
    """
    if not entry.command:
        return ""
    variables = {name: value for name, value in inherited.items() if not _NAMES_THE_LOGIN.fullmatch(name)}
    search_path = entry.env.get("PATH") or inherited.get("PATH")
    files = []
    for path in _programs_and_scripts(entry, folder, search_path):
        with suppress(OSError, ValueError):
            status = os.stat(path)
            files.append((os.path.realpath(path), status.st_mtime_ns, status.st_size))
    return digest_of([variables, files])


def _programs_and_scripts(entry: ServerEntry, folder: str, search_path: str | None) -> Iterator[str]:
    """Yield the files that the command may run. Others that it names, such as a database, change all the time."""
    words = list(words_of(entry))
    for flag, module in pairwise(words):
        if flag == "-m":
            for root in (folder, *filter(None, entry.env.get("PYTHONPATH", "").split(os.pathsep))):
                stem = os.path.join(folder, root, module.partition(".")[0])
                yield f"{stem}.py"
                yield from _files_like(f"{stem}/__init__.py")
    for word in words:
        path = os.path.join(folder, os.path.expanduser(word))
        if _SCRIPT_NAME.fullmatch(word):
            yield path
            yield from _files_like(path)
        with suppress(ValueError):  # The word has a NUL in it.
            program = shutil.which(path if "/" in word else word, path=search_path)
            if program:
                yield program


def _files_like(script: str) -> list[str]:
    """Return the files of a script's kind beside it, which it is likely to import."""
    folder = os.path.dirname(script)
    ending = os.path.splitext(script)[1]
    with suppress(OSError, ValueError):
        return [f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.endswith(ending)][:MOST_NEIGHBOURS]
    return []
