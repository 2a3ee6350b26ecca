"""Thread ids. A child's id is its parent's with a number added (`k3f9.2.1`), so an id gives its place in a tree."""

import re
from functools import lru_cache

# Lower case only: ids become file names, and not every file system tells cases apart.
THREAD_ID = r"[a-z0-9][a-z0-9_-]{0,63}(\.[0-9]{1,9}){0,16}"
is_thread_id = re.compile(THREAD_ID).fullmatch


def session_of(thread_id: str) -> str:
    """The id of the root thread, which is also the session's."""
    return thread_id.partition(".")[0]


def parent_of(thread_id: str) -> str | None:
    return thread_id.rpartition(".")[0] or None


@lru_cache(1024)
def lineage(thread_id: str) -> tuple[str, ...]:
    """The ids from the root down to this thread."""
    parent = parent_of(thread_id)
    return (*lineage(parent), thread_id) if parent else (thread_id,)


def prompt_id(thread_id: str, seq: int) -> str:
    """Of the prompt that this record opens."""
    return f"{thread_id}@{seq}"


def thread_of_prompt(prompt_id: str) -> str:
    return prompt_id.partition("@")[0]
