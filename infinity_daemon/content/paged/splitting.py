"""`split_text`: divides Markdown that has no pages of its own."""

import re

PART_CHARACTERS = 10_000
LONGEST_REPEATED_HEAD = 2_000
_TABLE_HEAD = re.compile(r"\|.*\n\|(?: --- \|)+\n")


def split_text(markdown: str) -> list[str]:
    """Return at least one part. Parts end between lines if they can, and a table that goes on repeats its head."""
    parts = []
    start = 0
    table_head = ""
    while len(markdown) - start > PART_CHARACTERS:
        end = _end_of_part(markdown, start)
        part = table_head + markdown[start:end]
        parts.append(part.strip("\n"))
        table_head = ""
        if markdown.startswith("\n|", end - 1):
            table_head = _head_of_last_table(part)
        start = end
    parts.append((table_head + markdown[start:]).strip("\n"))
    return parts


def _end_of_part(markdown: str, start: int) -> int:
    limit = start + PART_CHARACTERS
    for separator in ("\n\n", "\n", " "):
        found = markdown.rfind(separator, start + PART_CHARACTERS // 2, limit)
        if found >= 0:
            return found + len(separator)
    return limit


def _head_of_last_table(part: str) -> str:
    _, _, last_block = part.rpartition("\n\n")
    head = _TABLE_HEAD.match(last_block, endpos=LONGEST_REPEATED_HEAD)
    return head[0] if head else ""
