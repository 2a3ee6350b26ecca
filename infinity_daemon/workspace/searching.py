"""`list_files` and `grep`. Both run ripgrep, whose regular expressions take linear time and which follows no link."""

import heapq

from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace.access import CheckedPath
from infinity_daemon.workspace.output import MAX_OUTPUT_CHARACTERS
from infinity_daemon.workspace.policy import Boundary
from infinity_daemon.workspace.ripgrep import SearchOutput, run_ripgrep

MAX_LINES = 500
MAX_COLUMNS = 300
MAX_LISTING_BYTES = 32 * 2**20
MAX_MATCHES_BYTES = 4 * MAX_OUTPUT_CHARACTERS


async def list_files(boundary: Boundary, target: CheckedPath, glob: str, offset: int) -> str:
    """Return a page of the files in and below a folder."""
    found = await run_ripgrep(boundary, target, glob, ["--files"], MAX_LISTING_BYTES)
    page: str = await call_without_blocking(_page_of_files, found, offset)
    return page


def _page_of_files(found: SearchOutput, offset: int) -> str:
    names = found.text.split("\0")[:-1]
    # Nearest first, so that the first page of a large tree is not all from one corner of it. Sorting all names would
    # keep every other thread from running meanwhile.
    nearest = heapq.nsmallest(offset + MAX_LINES, names, key=lambda name: (name.count("/"), name))
    page = _lines_that_fit([found.with_shown_path(name) for name in nearest[offset:]])
    end = offset + len(page)
    if end < len(names):
        total = str(len(names))
        if found.was_cut:
            total = f"over {total}"
        page.append(f"[Files {offset + 1} to {end} of {total}. Give a path or glob, or go on with offset={end}.]")
    return "\n".join(page) or "No files."


async def grep(
    boundary: Boundary, target: CheckedPath, glob: str, pattern: str, *, ignore_case: bool, context: int
) -> str:
    """Return the first lines that match, with `context` lines around each."""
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
