"""`topic_text`: what a model always knows of the memory."""

from functools import lru_cache

from infinity_daemon.core.values import shorten
from infinity_daemon.features.memory.entries import one_line
from infinity_daemon.features.memory.folder import INDEX_NAME, MAX_INDEX_CHARACTERS, Contents

LISTED_NAMES = 50


@lru_cache(4)
def topic_text(folder: str, contents: Contents) -> str:
    """Return the index and the names of the other files, which is nothing while the memory is empty."""
    parts = []
    if contents.index_text.strip():
        how_to_read = f" The index is too long: tell the user. All of it is in {folder}/{INDEX_NAME}."
        parts.append(shorten(contents.index_text.strip(), MAX_INDEX_CHARACTERS, how_to_read))
    if contents.other_names:
        names = ", ".join(map(one_line, contents.other_names[:LISTED_NAMES]))
        if len(contents.other_names) > LISTED_NAMES:
            names += f", and {len(contents.other_names) - LISTED_NAMES} more"
        parts.append(f"Other files: {names}")
    if not parts:
        return ""
    introduction = f"Your memory from all sessions. It may be out of date. Read its files in {folder}/ as needed."
    return "\n".join([introduction, *parts])
