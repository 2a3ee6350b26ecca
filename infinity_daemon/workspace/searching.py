"""`list_files` and `grep`. Both run ripgrep, whose regular expressions take linear time and which follows no link."""

from typing import Annotated

from pydantic import Field

from infinity_daemon.workspace.access import reach
from infinity_daemon.workspace.output import MAX_OUTPUT_CHARACTERS
from infinity_daemon.workspace.policy import Boundary
from infinity_daemon.workspace.ripgrep import run_ripgrep

MAX_LINES = 500
MAX_COLUMNS = 300
MAX_LISTING_BYTES = 32 * 2**20
MAX_MATCHES_BYTES = 4 * MAX_OUTPUT_CHARACTERS

Glob = Annotated[str, Field(description="File names, such as *.py", max_length=1000)]


async def list_files(
    boundary: Boundary,
    path: str = ".",
    glob: Glob = "",
    offset: Annotated[int, Field(ge=0, description="Files to skip")] = 0,
    approved_path: str = "",
) -> str:
    """List the files in a folder and below it."""
    with reach(boundary, path, approved_path) as target:
        found = await run_ripgrep(boundary, target, glob, ["--files"], MAX_LISTING_BYTES)
    names = found.text.split("\0")[:-1]
    # Nearest first, so that the first page of a large tree is not all from one corner of it.
    names.sort()
    names.sort(key=lambda name: name.count("/"))
    page = _lines_that_fit([found.with_shown_path(name) for name in names[offset : offset + MAX_LINES]])
    end = offset + len(page)
    if end < len(names):
        total = str(len(names))
        if found.was_cut:
            total = f"over {total}"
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
    options = [
        "--with-filename",
        "--line-number",
        "--crlf",
        f"--max-columns={MAX_COLUMNS}",
        "--max-columns-preview",
        f"--max-count={MAX_LINES + 1}",  # ripgrep holds all of one file's matches in memory.
        f"--context={context}",
        "--no-context-separator",
        "--ignore-case" if ignore_case else "--case-sensitive",
        "--regexp",
        pattern,
    ]
    with reach(boundary, path, approved_path) as target:
        found = await run_ripgrep(boundary, target, glob, options, MAX_MATCHES_BYTES)
    # Each line is a path, a NUL, and the rest. The sort is stable, so a file's lines stay in order.
    matches = found.text.split("\n")[:-1]
    matches.sort(key=lambda line: line.partition("\0")[0])
    lines = [line.replace("\0", ":", 1).removesuffix("\r") for line in matches[:MAX_LINES]]
    page = _lines_that_fit([found.with_shown_path(line) for line in lines])
    if found.was_cut or len(page) < len(matches):
        page.append("[There are more matches. Narrow the pattern, or give a path or glob.]")
    return "\n".join(page) or "No matches."


def _lines_that_fit(lines: list[str]) -> list[str]:
    """Return as many of the first lines as one result can hold."""
    length = 0
    for count, line in enumerate(lines):
        length += len(line) + 1
        if length > MAX_OUTPUT_CHARACTERS:
            return lines[:count]
    return lines
