"""Changes to files, and what an undo has done, as lines."""

from collections.abc import Iterator

from infinity_daemon.client.types import ChangeList, FileChange, UndoneFile, UndoResult, What
from infinity_daemon.frontends.cli.terminal import Line, Style, dim_line, warning_line
from infinity_daemon.frontends.cli.transcript import Transcript
from infinity_daemon.frontends.wording import count, local_time, short_path

STYLES: dict[What, Style] = {"added": "green", "changed": "yellow", "deleted": "red", "moved": "cyan"}
UNDO_VERBS: dict[What, str] = {"added": "restored", "changed": "restored", "deleted": "removed", "moved": "moved"}
CHILD_FILES_SHOWN = 8


def change_lines(listing: ChangeList, now: float) -> Iterator[Line]:
    """Yield the changes, oldest first, and then what the record does not cover."""
    if not listing["changes"]:
        yield dim_line(f"No changes are recorded in {short_path(listing['folder'])}.")
    for change in reversed(listing["changes"]):
        who = f"  {local_time(change['at'], now)}  {' '.join(change['threads'])}"
        yield [*file_line(change), (who, "dim")]
        if change["patch"]:
            yield from Transcript(width=None).diff_lines(change["patch"])
    if listing["next"]:
        yield dim_line("There are older changes. `infinity changes` lists all.")
    if listing["unwatched"]:
        yield dim_line(f"Not covered: what commands change in {', '.join(map(_one_line, listing['unwatched']))}")
    if listing["kept_since"]:
        yield dim_line(f"Changes up to {local_time(listing['kept_since'], now)} are no longer kept.")


def file_line(change: FileChange) -> Line:
    remarks = [
        change["modes"] and f"mode {change['modes']}",
        change["undone"] and "undone",
        change["doubtful"] and "perhaps by someone else",
        change["gap"] and f"cannot be undone: {change['gap']}",
    ]
    said = ", ".join(remark for remark in remarks if isinstance(remark, str))
    return [(f"{change['what']:8}", STYLES[change["what"]]), _paths(change), (f" ({said})" if said else "", "yellow")]


def child_change_lines(child_id: str, listing: ChangeList) -> Iterator[Line]:
    changes = listing["changes"][::-1]
    yield dim_line(f"  Thread {child_id.partition('.')[2]} has changed {count(len(changes), 'file')}:")
    for change in changes[:CHILD_FILES_SHOWN]:
        yield ["    ", *file_line(change)]
    if len(changes) > CHILD_FILES_SHOWN:
        yield dim_line(f"    `infinity changes {child_id}` lists the rest.")


def undo_lines(result: UndoResult) -> Iterator[Line]:
    for file in result["made"]:
        remark = " (later edits are kept)" if file["merged"] else ""
        yield [(f"{UNDO_VERBS[file['what']]:9}", STYLES[file["what"]]), _paths(file), (remark, "dim")]
    for file in result["uncovered"]:
        yield warning_line(f"{_one_line(file['path'])} is left as it is: {file['reason']}.")
    for file in result["conflicts"]:
        yield [("conflict: ", "red"), _one_line(f"{file['path']} is left as it is: {file['reason']}.")]
    if not (result["made"] or result["uncovered"] or result["conflicts"]):
        yield dim_line("There is nothing to undo.")


def _paths(change: FileChange | UndoneFile) -> str:
    return _one_line(f"{change['origin']} → {change['path']}" if change["origin"] else change["path"])


def _one_line(text: str) -> str:
    """Spell out a line end, with which a file's name could pass for another line of the list."""
    return text.replace("\n", "\\n")
