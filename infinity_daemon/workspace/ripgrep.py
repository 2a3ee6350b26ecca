"""`run_ripgrep`: one search, bounded in time and output, that leaves out what the boundary hides."""

import asyncio
import os
import re
import shutil
import signal
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen
from typing import NamedTuple

from infinity_daemon.core.values import clip
from infinity_daemon.processes.groups import signal_group, start_group
from infinity_daemon.tools.base import ToolError
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace import sensitive
from infinity_daemon.workspace.access import CheckedPath
from infinity_daemon.workspace.policy import Boundary, folded, within_any
from infinity_daemon.workspace.programs import find_program

SEARCH_SECONDS = 30


@dataclass(frozen=True, slots=True)
class SearchOutput:
    """What ripgrep printed. Each path in it starts with `./`, and ends with a NUL."""

    text: str
    was_cut: bool
    shown_folder: str
    """The folder that ripgrep ran in, as results name it."""

    def with_shown_path(self, line: str) -> str:
        """Return a line of the output, with its path as results name it."""
        line = line.removeprefix("./")
        if self.shown_folder == ".":
            return line
        return os.path.join(self.shown_folder, line)


async def run_ripgrep(
    boundary: Boundary, target: CheckedPath, glob: str, options: list[str], max_bytes: int
) -> SearchOutput:
    """Search a file or a folder. Raises ToolError if ripgrep refuses the search, or takes too long."""
    search: _Search = await call_without_blocking(_plan_search, boundary, target, glob, options)
    process = start_group(search.command, folder=search.folder, environment=os.environ, stdout=PIPE, stderr=PIPE)
    try:
        async with asyncio.timeout(SEARCH_SECONDS):
            output = await call_without_blocking(_read_output, process, max_bytes)
    except TimeoutError:
        raise ToolError(f"The search took over {SEARCH_SECONDS} seconds. Give a narrower path or glob.") from None
    finally:
        signal_group(process, signal.SIGKILL)
    return SearchOutput(output.decode(errors="replace"), len(output) == max_bytes, search.shown_folder)


class _Search(NamedTuple):
    command: list[str]
    folder: str
    shown_folder: str


def _plan_search(boundary: Boundary, target: CheckedPath, glob: str, options: list[str]) -> _Search:
    program = shutil.which("rg", path=sysconfig.get_path("scripts")) or find_program("rg")
    if not program:
        raise ToolError("ripgrep (rg) is missing. The user must install infinity again.")
    if any("\0" in text for text in (glob, *options)):
        raise ToolError("A pattern cannot have a NUL character in it.")
    if target.is_folder():
        folder = target.real
        shown_folder = target.shown
        name = ""
    else:
        folder, name = os.path.split(target.real)
        shown_folder = os.path.dirname(target.shown)
    command = [program, "--no-config", "--no-messages", "--null"]
    command += _selection_options(folder, glob)
    command += _hiding_options(boundary, folder)
    command += [*options, f"./{name}"]
    return _Search(command, folder, shown_folder)


def _read_output(process: "Popen[bytes]", max_bytes: int) -> bytes:
    assert process.stdout
    assert process.stderr
    with process:
        output = process.stdout.read(max_bytes)
        if len(output) == max_bytes:
            process.kill()
        complaint = process.stderr.read()
    if complaint and not output:
        message = complaint.decode(errors="replace").removeprefix("rg: ").strip()
        raise ToolError(clip(message, 1000))
    return output


def _selection_options(folder: str, glob: str) -> list[str]:
    """Return the options that choose the files."""
    options = ["--hidden", "--iglob=!.git"]
    folders_upwards = (Path(folder), *Path(folder).parents)
    if not any(os.path.lexists(above / ".git") for above in folders_upwards):
        options.append("--no-require-git")  # In a repository, this would add ignore files from above its top.
    names = glob.removeprefix("**/")
    if "/" in names:
        raise ToolError("glob is for file names only, such as *.py. Give the folder as path.")
    if names:
        options += [f"--type-add=wanted:{names}", "--type=wanted"]  # A --glob would overrule the ignore files.
    return options


def _hiding_options(boundary: Boundary, folder: str) -> list[str]:
    """Return the options that leave out the private and secret paths below the folder."""
    options = []
    depth = len(Path(folder).parts)
    for path in sorted(boundary.hidden):
        if not within_any(path, [folder]):
            continue
        relative_path = "/".join(Path(path).parts[depth:])
        if relative_path:
            escaped = re.sub(r"([^\w/])", r"\\\1", relative_path)
            options.append(f"--iglob=!/{escaped}")
    # Whoever approved a search in `.ssh` meant the keys in it too.
    is_in_secret_folder = any(name in sensitive.SECRET_NAMES for name in folded(folder).split("/"))
    if not is_in_secret_folder:
        options += [f"--iglob=!{name}" for name in (*sensitive.SECRET_NAMES, *sensitive.SECRET_FILE_NAMES)]
    return options
