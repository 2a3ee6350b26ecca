"""What counts as a text file, and how new text takes on a file's line ends and byte order mark."""

from infinity_daemon.tools.base import ToolError

BOM = "\ufeff"
MAX_TEXT_BYTES = 16 * 2**20
"""The size of the largest file that the tools change."""


def not_utf8(shown_path: str, line: int) -> ToolError:
    """Return the error for a file in another encoding. Which one is never guessed: a wrong guess damages the file."""
    return ToolError(
        f"{shown_path} is not UTF-8: line {line} has bytes of another encoding. The file is left as it is. "
        "If you know its encoding, use a command such as iconv. Otherwise ask the user."
    )


def decode_for_editing(content: bytes, shown_path: str) -> str:
    """Return a file's text, with any byte order mark. Raises ToolError unless it is UTF-8 that may be changed."""
    if len(content) > MAX_TEXT_BYTES:
        raise ToolError(f"{shown_path} is over {MAX_TEXT_BYTES // 2**20} MiB. Change it with a command.")
    if b"\0" in content:
        raise ToolError(f"{shown_path} is not a text file in UTF-8: it has NUL bytes, as binary and UTF-16 files do.")
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(shown_path, line=content.count(b"\n", 0, error.start) + 1) from None


def with_line_ends_of(old_text: str, new_text: str) -> str:
    """Return the new text with the kind of line end that most lines of the old text have."""
    if "\n" not in old_text:
        return new_text
    new_text = _with_plain_line_ends(new_text)
    if 2 * old_text.count("\r\n") > old_text.count("\n"):
        return new_text.replace("\n", "\r\n")
    return new_text


def in_format_of(old_text: str, new_text: str) -> str:
    """Return a file's whole new text, with the line ends and the byte order mark of its old text."""
    if not old_text:
        return new_text
    new_text = with_line_ends_of(old_text, new_text.removeprefix(BOM))
    if old_text.startswith(BOM):
        return BOM + new_text
    return new_text


def count_places(text: str, part: str) -> int:
    """Return how often a part is in a text, with either kind of line end."""
    return _with_plain_line_ends(text).count(_with_plain_line_ends(part))


def replace_part(text: str, old_part: str, new_part: str) -> str:
    """Replace a part wherever `count_places` finds it. The rest of the text keeps its line ends, even mixed ones."""
    # Not with a regular expression, which can take quadratic time, and lets no other thread run meanwhile.
    old_part = _with_plain_line_ends(old_part)
    replacement = with_line_ends_of(text, new_part)
    if "\r\n" not in text:
        return text.replace(old_part, replacement)
    kept_pieces = []
    start = 0
    for plain_piece in _with_plain_line_ends(text).split(old_part):
        end = _index_after(text, start, len(plain_piece))
        kept_pieces.append(text[start:end])
        start = _index_after(text, end, len(old_part))
    return replacement.join(kept_pieces)


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n")


def _index_after(text: str, start: int, length: int) -> int:
    """Return the index that is `length` characters further on, where a CR before an LF does not count."""
    while length and start < len(text):
        end = start + length
        length = text.count("\r\n", start, end + 1)
        start = end
    return start
