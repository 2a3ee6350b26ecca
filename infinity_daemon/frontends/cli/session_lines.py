"""A session as lines: its state, its tree of threads and what they wait for. Start at `overview`."""

from collections.abc import Iterator

from infinity_daemon.client.types import Session, Status, Thread, Usage
from infinity_daemon.frontends.cli.layout import field_lines, tall_field
from infinity_daemon.frontends.cli.terminal import Line, Span, Style, clip, warning_line
from infinity_daemon.frontends.wording import count, describe_waits, dollars, short_path

STATUS_STYLES: dict[Status, Style] = {
    "needs_input": "yellow",
    "running": "green",
    "waiting": "cyan",
    "paused": "yellow",
    "failed": "red",
    "stopped": "dim",
    "closed": "dim",
}
NARROWEST_TITLE = 10
THREAD_ERROR_WIDTH = 200


def overview(session: Session, now: float, width: int) -> list[Line]:
    """Return a session's fields, threads and warnings."""
    title_width = max(width - len(f"Session  {session['id']}  "), NARROWEST_TITLE)
    status: list[str | Span] = [status_span(session["status"])]
    if session["error"]:
        status += [": ", session["error"]]
    lines = field_lines(
        [
            ("Session", [session["id"], "  ", (clip(session["title"], title_width), "bold")]),
            ("Status", status),
            ("Folder", [short_path(session["cwd"])]),
            ("Model", [session["model"] or "the default"]),
            ("Usage", [describe_usage(session["usage"])]),
            *tall_field("Threads", thread_tree(session["threads"], now)),
        ]
    )
    return lines + [warning_line(warning) for warning in session["warnings"]]


def status_span(status: Status) -> Span:
    return status, STATUS_STYLES.get(status, "")


def describe_backlogs(threads: list[Thread]) -> str:
    """Return how many events of these threads are queued and how many have failed, or nothing if there are none."""
    backlogs = [backlog for thread in threads for backlog in thread["backlogs"]]
    totals = {
        "queued": sum(backlog["queued"] for backlog in backlogs),
        "failed": sum(backlog["failed"] for backlog in backlogs),
    }
    return ", ".join(f"{count(total, 'event')} {state}" for state, total in totals.items() if total)


def describe_usage(usage: Usage) -> str:
    text = f"{count(usage['input_tokens'], 'token')} in"
    if usage["cache_read_tokens"]:
        text += f" ({usage['cache_read_tokens']:,} cached)"
    text += f", {usage['output_tokens']:,} out"
    if usage["cost"]:
        text += f", {dollars(usage['cost'])}"
    return text


def thread_tree(threads: list[Thread], now: float) -> Iterator[Line]:
    """Yield a line for each thread, below its parent. The first of `threads` is the root."""
    root, *descendants = threads
    children_by_id: dict[str | None, list[Thread]] = {thread["id"]: [] for thread in threads}
    for thread in descendants:
        # A thread that closed long ago is not listed, though a child of it may be.
        siblings = children_by_id.get(thread["parent"], children_by_id[root["id"]])
        siblings.append(thread)

    def subtree(thread: Thread, own_prefix: str, children_prefix: str) -> Iterator[Line]:
        yield [(own_prefix, "dim"), *_thread_line(thread, now)]
        children = children_by_id[thread["id"]]
        for child in children:
            if child is children[-1]:
                yield from subtree(child, f"{children_prefix}└─ ", f"{children_prefix}   ")
            else:
                yield from subtree(child, f"{children_prefix}├─ ", f"{children_prefix}│  ")

    return subtree(root, "", "")


def _thread_line(thread: Thread, now: float) -> Line:
    line: list[str | Span] = [thread["id"], "  ", status_span(thread["status"])]
    if thread["waits"]:
        line.append(" for " if thread["status"] == "waiting" else ", waits for ")
        line.append(describe_waits(thread["waits"], now))
    backlogs = describe_backlogs([thread])
    if backlogs:
        line += [", ", (backlogs, "yellow")]
    if thread["error"] and thread["parent"]:  # The root's error is shown as the session's.
        line += [": ", clip(thread["error"], THREAD_ERROR_WIDTH)]
    return line
