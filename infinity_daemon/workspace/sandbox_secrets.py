"""What the sandbox hides beside fixed paths: keys that are known by name, sockets, and variables that hold secrets."""

import errno
import hashlib
import os
import re
import socket
import stat
import subprocess
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from infinity_daemon.workspace import sensitive
from infinity_daemon.workspace.access import OPEN_AS_HANDLE
from infinity_daemon.workspace.policy import folded, within
from infinity_daemon.workspace.programs import BUBBLEWRAP_DEVICES_AND_PROCESSES, BUBBLEWRAP_ISOLATION, find_program

SECRET_VARIABLE = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS|PRIVATE|SECRET)_?KEY)$", re.IGNORECASE)
GIT_SECONDS = 5
MAX_COMMITTED_KEY_BYTES = 2**20
SHA1_DIGITS = 40


def without_secret_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not SECRET_VARIABLE.search(name)}


def keys_to_hide(named_like_keys: Iterable[str], repository: str | None) -> set[str]:
    """Return the real paths of these keys, less those of which git has the same content.

    A command could read that from `.git`, and hiding it would only make `git status` report a change.
    """
    keys = set()
    for path in named_like_keys:
        if folded(os.path.basename(path)) in sensitive.SECRET_NAMES or not os.path.isdir(path):
            keys.add(os.path.realpath(path))
    if repository:
        keys -= set(_same_as_in_git([key for key in keys if within(key, repository)], repository))
    return keys


def _same_as_in_git(paths: Collection[str], repository: str) -> Iterator[str]:
    git = find_program("git")
    if not paths or git is None:
        return
    # A repository's settings can make git run programs, so it is confined too.
    command = [str(find_program("bwrap")), *BUBBLEWRAP_ISOLATION, *BUBBLEWRAP_DEVICES_AND_PROCESSES]
    command += ["--die-with-parent", git, "-C", repository, "-c", "core.fsmonitor=false", "-c", "protocol.allow=never"]
    command += ["--literal-pathspecs", "ls-files", "--stage", "-z", "--", *paths]
    try:
        listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return
    for object_id, name in re.findall(r"\d+ (\w+) 0\t([^\0]+)", os.fsdecode(listed)):
        path = os.path.join(repository, name)
        with suppress(OSError):
            if path in paths and _has_object_id(path, object_id):
                yield path


def _has_object_id(path: str, object_id: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        content = file.read(MAX_COMMITTED_KEY_BYTES + 1)
    algorithm = "sha1" if len(object_id) == SHA1_DIGITS else "sha256"
    is_whole = len(content) <= MAX_COMMITTED_KEY_BYTES
    return is_whole and hashlib.new(algorithm, b"blob %d\0" % len(content) + content).hexdigest() == object_id


def bound_sockets(is_visible: Callable[[str], bool]) -> set[str]:
    """Return the real paths of the sockets that the kernel lists in visible folders, and of those beside them.

    A program may bind one name and then move its socket to another, as ssh does.
    """
    try:
        with open("/proc/net/unix", "rb") as table:
            addresses = {os.fsdecode(line.rstrip(b"\n").split(maxsplit=7)[-1]) for line in table if line.strip()}
    except FileNotFoundError:
        return set()
    paths = {os.path.realpath(address) for address in addresses if os.path.isabs(address)}
    for folder in filter(is_visible, set(map(os.path.dirname, paths))):
        with suppress(OSError), os.scandir(folder) as entries:
            paths.update(entry.path for entry in entries if not entry.is_file(follow_symlinks=False))
    return {path for path in paths if is_visible(path) and _is_socket(path)}


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    except OSError:
        return False


def is_live_socket(path: str) -> bool:
    """Return whether a program holds this socket. One that is only left over must stay, for a command to remove."""
    try:
        handle = os.open(path, OPEN_AS_HANDLE)  # An address has room for only 108 bytes of a path.
    except OSError:
        return False
    try:
        if not stat.S_ISSOCK(os.fstat(handle).st_mode):
            return False
        # For datagrams the kernel only looks the socket up. Its program notices nothing.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            return probe.connect_ex(f"/proc/self/fd/{handle}") != errno.ECONNREFUSED
    finally:
        os.close(handle)
