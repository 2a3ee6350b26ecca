"""Thread ids. A child's id is its parent's with a number added (`k3f9.2.1`), so an id gives its place in a tree."""

import re
from functools import lru_cache

# Lower case only: ids become file names, and not every file system tells cases apart.
THREAD_ID = r"[a-z0-9][a-z0-9_-]{0,63}(\.[0-9]{1,9}){0,16}"
is_thread_id = re.compile(THREAD_ID).fullmatch


def session_of(thread_id: str) -> str:
    """Return the id of the root thread, which is also the session's."""
    return thread_id.partition(".")[0]


def parent_of(thread_id: str) -> str | None:
    return thread_id.rpartition(".")[0] or None


def is_within(thread_id: str, top_id: str) -> bool:
    """Return whether a thread is the thread `top_id`, or is below it."""
    return thread_id == top_id or thread_id.startswith(f"{top_id}.")


def child_number(child_id: str) -> int:
    """Return a child's number among its parent's children, from 1."""
    return int(child_id.rpartition(".")[2])


def tree_order(thread_id: str) -> list[int]:
    """Return a key that sorts a session's threads with parents first, and siblings by age."""
    return [int(number) for number in thread_id.split(".")[1:]]


@lru_cache(1024)
def lineage(thread_id: str) -> tuple[str, ...]:
    """Return the ids from the root down to this thread."""
    parent = parent_of(thread_id)
    if parent is None:
        return (thread_id,)
    return (*lineage(parent), thread_id)


def prompt_id(thread_id: str, seq: int) -> str:
    """Return the id of the prompt that the record `seq` opens."""
    return f"{thread_id}@{seq}"


def thread_of_prompt(prompt_id: str) -> str:
    return prompt_id.partition("@")[0]
