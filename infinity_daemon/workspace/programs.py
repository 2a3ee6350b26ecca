"""The outside programs that the workspace runs: where they are, and whether bubblewrap works here."""

import os
import shutil
import subprocess
import sys
from functools import cache

BUBBLEWRAP_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/")
BUBBLEWRAP_DEVICES_AND_PROCESSES = ("--dev", "/dev", "--proc", "/proc")
PROBE_SECONDS = 10


def program_folders() -> tuple[str, ...]:
    """Return the real paths of the folders on the PATH. Relative entries are left out."""
    return _real_folders(tuple(os.get_exec_path()))


@cache
def _real_folders(folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(os.path.realpath(folder) for folder in folders if os.path.isabs(folder))


@cache
def find_program(name: str) -> str | None:
    """Return a program's path. It is looked up once, and never in the working folder."""
    return shutil.which(name, path=os.pathsep.join(program_folders()))


def shell_command(line: str) -> list[str]:
    """Return the program and arguments that run a shell line."""
    shell = "bash" if find_program("bash") else "sh"
    return [shell, "-c", "--", line]


@cache
def own_code_folders() -> tuple[str, str]:
    """Return the folders of infinity's Python environment and of its package."""
    return os.path.realpath(sys.prefix), os.path.realpath(f"{__file__}/../..")


@cache
def sandbox_works() -> bool:
    """Return whether bubblewrap is installed, new enough, and allowed to make namespaces. The first call runs it."""
    bubblewrap = find_program("bwrap")
    if bubblewrap is None:
        return False
    try:
        return _run_probe(bubblewrap)
    except (OSError, subprocess.TimeoutExpired):
        return False


def _run_probe(bubblewrap: str) -> bool:
    root = os.open("/", os.O_RDONLY)
    command = [bubblewrap, *BUBBLEWRAP_ISOLATION, "--die-with-parent"]
    command += ["--ro-bind-fd", str(root), "/"]  # Older versions cannot mount by descriptor.
    command += [*BUBBLEWRAP_DEVICES_AND_PROCESSES, "/bin/sh", "-c", ""]
    try:
        probe = subprocess.run(command, capture_output=True, pass_fds=[root], timeout=PROBE_SECONDS)
    finally:
        os.close(root)
    return probe.returncode == 0
