"""What `write_file` and `edit_file` make of a file. Neither changes one that has changed since its thread read it."""

from dataclasses import dataclass

from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace.access import CheckedPath
from infinity_daemon.workspace.changes.values import Change, Version, digest_of
from infinity_daemon.workspace.replacing import StoredFile, check_replaceable, load_file
from infinity_daemon.workspace.seen_versions import version_of
from infinity_daemon.workspace.text import MAX_TEXT_BYTES, count_places, decode_for_editing, in_format_of, replace_part


@dataclass(frozen=True, slots=True, kw_only=True)
class Rewrite:
    """A change to one file that has passed every check. `WorkFolder.write` makes it."""

    target: CheckedPath
    old: StoredFile | None
    """The file as it is, if there is one."""
    old_text: str
    new_text: str
    new_content: bytes
    seen_version: str | None
    """The version that the thread will have seen, if it knows the whole file."""
    summary: str

    @property
    def is_needed(self) -> bool:
        return self.old is None or self.old.content != self.new_content

    @property
    def contents(self) -> list[bytes]:
        return [self.old.content, self.new_content] if self.old else [self.new_content]

    @property
    def change(self) -> Change:
        """The change, as it is recorded."""
        before = Version.of(self.old.status, self.old.content) if self.old else None
        after = Version("file", before.mode if before else 0o644, digest_of(self.new_content))
        return Change(self.target.real, before, after)


def plan_write(target: CheckedPath, seen_version: str | None, *, content: str) -> Rewrite:
    """Work out the change that gives a file this content. Raises ToolError if it must not be made."""
    try:
        old = load_file(target)
    except FileNotFoundError:
        old = None
    old_text = _text_to_replace(target, old, content)
    new_text = in_format_of(old_text, content)
    new_content = new_text.encode()
    if old and new_content != old.content:  # If they are the same, this call may be a repeat after a crash.
        check_replaceable(target, old)
        _check_unchanged(target, old, seen_version)
        if old.content and seen_version is None:
            raise ToolError(f"{target.shown} exists, and you have not read it. Read it before you replace it.")
    return Rewrite(
        target=target,
        old=old,
        old_text=old_text,
        new_text=new_text,
        new_content=new_content,
        seen_version=version_of(new_content),
        summary=f"Wrote {len(new_content)} bytes to {target.shown}.",
    )


def _text_to_replace(target: CheckedPath, old: StoredFile | None, content: str) -> str:
    if old is None:
        return ""
    if old.content == content.encode():
        return content  # A repeat must succeed even if what it wrote has NUL characters.
    return decode_for_editing(old.content, target.shown)


def plan_edit(
    target: CheckedPath, seen_version: str | None, *, old_part: str, new_part: str, replace_all: bool
) -> Rewrite:
    """Work out the change that replaces a part of a file. Raises ToolError if it must not be made."""
    old = load_file(target)
    old_text = decode_for_editing(old.content, target.shown)
    check_replaceable(target, old)
    _check_unchanged(target, old, seen_version)

    count = count_places(old_text, old_part)
    if count == 0:
        raise ToolError(f"old_text is not in {target.shown}. Read the file and copy it exactly, with its spaces.")
    if count > 1 and not replace_all:
        raise ToolError(f"old_text is in {target.shown} more than once. Give more of it, or set replace_all.")
    if count * len(new_part) > MAX_TEXT_BYTES:
        raise ToolError(f"That would put over {MAX_TEXT_BYTES // 2**20} MiB into {target.shown}. Use a command.")
    new_text = replace_part(old_text, old_part, new_part)
    new_content = new_text.encode()

    # An edit needs no read, since old_text shows that the thread knows that part. But it does not know the rest.
    if seen_version is not None:
        seen_version = version_of(new_content)
    summary = f"Edited {target.shown}."
    if count > 1:
        summary = f"Edited {target.shown} in {count} places."
    return Rewrite(
        target=target,
        old=old,
        old_text=old_text,
        new_text=new_text,
        new_content=new_content,
        seen_version=seen_version,
        summary=summary,
    )


def _check_unchanged(target: CheckedPath, file: StoredFile, seen_version: str | None) -> None:
    """Raise ToolError if the thread has read the file, and it has changed since."""
    if seen_version is not None and seen_version != version_of(file.content):
        raise ToolError(
            f"{target.shown} has changed since you read it, so nothing was written. "
            "Read it again, and keep those changes."
        )
