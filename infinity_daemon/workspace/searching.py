"""`list_files` and `grep`. Both run ripgrep, whose regular expressions take linear time and which follows no link."""

import asyncio
import os
import re
import shutil
import sysconfig
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Annotated

from pydantic import Field

from infinity_daemon.core.values import clip
from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace.access import MAX_OUTPUT_CHARACTERS, Place, reach
from infinity_daemon.workspace.policy import Boundary, find_program, within_any

MAX_LINES = 500
MAX_COLUMNS = 300
MAX_LISTING_BYTES = 32 * 2**20
SEARCH_SECONDS = 30

Glob = Annotated[str, Field(description="File names, such as *.py", max_length=1000)]


async def list_files(
    boundary: Boundary,
    path: str = ".",
    glob: Glob = "",
    offset: Annotated[int, Field(ge=0, description="Files to skip")] = 0,
    approved_path: str = "",
) -> str:
    """List the files in a folder and below it."""
    with reach(boundary, path, approved_path) as place:
        output, folder, cut = await _ripgrep(boundary, place, glob, ["--files"], MAX_LISTING_BYTES)
    names = output.split("\0")[:-1]
    # Nearest first, so that the first page of a large tree is not all from one corner of it.
    names.sort()
    names.sort(key=lambda name: name.count("/"))
    page = _fitting([folder + name[2:] for name in names[offset : offset + MAX_LINES]])
    end = offset + len(page)
    if end < len(names):
        total = f"{'over ' if cut else ''}{len(names)}"
        page.append(f"[Files {offset + 1} to {end} of {total}. Give a path or glob, or go on with offset={end}.]")
    return "\n".join(page) or "No files."


async def grep(
    boundary: Boundary,
    pattern: Annotated[str, Field(description="A regular expression", max_length=1_000)],
    path: str = ".",
    glob: Glob = "",
    ignore_case: bool = False,
    context: Annotated[int, Field(ge=0, le=50, description="Lines around each match")] = 0,
    approved_path: str = "",
) -> str:
    """Find lines in files."""
    options = ["--with-filename", "--line-number", "--crlf", f"--max-columns={MAX_COLUMNS}", "--max-columns-preview"]
    options += [f"--max-count={MAX_LINES + 1}"]  # ripgrep holds all of one file's matches in memory.
    options += [f"--context={context}", "--no-context-separator", "-i" if ignore_case else "-s", "--regexp", pattern]
    with reach(boundary, path, approved_path) as place:
        output, folder, cut = await _ripgrep(boundary, place, glob, options, 4 * MAX_OUTPUT_CHARACTERS)
    found = sorted(output.split("\n")[:-1], key=lambda line: line.partition("\0")[0])
    page = _fitting([folder + line[2:].replace("\0", ":", 1).removesuffix("\r") for line in found[:MAX_LINES]])
    if cut or len(page) < len(found):
        page.append("[There are more matches. Narrow the pattern, or give a path or glob.]")
    return "\n".join(page) or "No matches."


def _fitting(lines: list[str]) -> list[str]:
    sizes = accumulate(len(line) + 1 for line in lines)
    return [line for line, size in zip(lines, sizes, strict=True) if size <= MAX_OUTPUT_CHARACTERS]


async def _ripgrep(
    boundary: Boundary, place: Place, glob: str, options: list[str], most_bytes: int
) -> tuple[str, str, bool]:
    """Its output, what to put in place of the ./ that starts each path, and whether it was cut at `most_bytes`."""
    program = shutil.which("rg", path=sysconfig.get_path("scripts")) or find_program("rg")
    if not program:
        raise ToolError("ripgrep (rg) is missing. The user must install infinity again.")
    if any("\0" in text for text in (glob, *options)):
        raise ToolError(r"A pattern cannot have a NUL character in it.")
    if place.is_folder():
        folder, shown, target = place.real, place.shown, "./"
    else:
        folder, shown = os.path.dirname(place.real), os.path.dirname(place.shown)
        target = f"./{os.path.basename(place.real)}"
    process = await asyncio.create_subprocess_exec(
        *(program, "--no-config", "--no-messages", "--null", *_selection(boundary, folder, glob), *options, target),
        cwd=folder,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    assert process.stdout
    cut = True
    try:
        async with asyncio.timeout(SEARCH_SECONDS):
            output = await process.stdout.readexactly(most_bytes)
    except asyncio.IncompleteReadError as whole:
        output, cut = whole.partial, False
    except TimeoutError:
        raise ToolError(f"The search took over {SEARCH_SECONDS} seconds. Give a narrower path or glob.") from None
    finally:
        if cut:
            with suppress(ProcessLookupError):
                process.kill()
        _, complaint = await process.communicate()
    if complaint and not output:
        raise ToolError(clip(complaint.decode(errors="replace").removeprefix("rg: ").strip(), 1000))
    return output.decode(errors="replace"), "" if shown in ("", ".") else os.path.join(shown, ""), cut


def _selection(boundary: Boundary, folder: str, glob: str) -> list[str]:
    """The options that choose the files."""
    options = ["--hidden", "--iglob=!.git"]
    if not any(os.path.lexists(above / ".git") for above in (Path(folder), *Path(folder).parents)):
        options.append("--no-require-git")  # In a repository, this would add ignore files from above its top.
    for hidden in boundary.hidden:
        if within_any(hidden, [folder]) and (below := Path(hidden).parts[len(Path(folder).parts) :]):
            options.append("--iglob=!/" + re.sub(r"([^\w/])", r"\\\1", "/".join(below)))
    if names := glob.removeprefix("**/"):
        if "/" in names:
            raise ToolError("glob is for file names only, such as *.py. Give the folder as path.")
        options += [f"--type-add=wanted:{names}", "--type=wanted"]  # A --glob would overrule the ignore files.
    return options
