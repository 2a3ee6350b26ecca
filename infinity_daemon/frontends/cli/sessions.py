"""A session as lines: its state, its tree of threads and what they wait for."""

from collections.abc import Iterator

from infinity_daemon.client.types import Prompt, Session, Status, Thread, Usage, View, Wait
from infinity_daemon.frontends.cli.layout import fields
from infinity_daemon.frontends.cli.terminal import Line, Span, Style, clip, split_lines, warning
from infinity_daemon.frontends.cli.words import count, dollars, duration, short_path

_STATUS_STYLES: dict[Status, Style] = {
    "needs_input": "yellow",
    "running": "green",
    "waiting": "cyan",
    "paused": "yellow",
    "failed": "red",
    "stopped": "dim",
    "closed": "dim",
}


def status_span(status: Status) -> Span:
    return status, _STATUS_STYLES.get(status, "")


def own_waits(session: Session) -> list[Wait]:
    """What the whole tree waits for. A wait for a child says nothing that the child's own waits do not."""
    return [wait for thread in session["threads"] for wait in thread["waits"] if wait["kind"] != "child"]


def describe_waits(waits: list[Wait], now: float) -> str:
    repeats: dict[str, int] = {}
    for wait in waits:
        text = _describe_wait(wait, now)
        repeats[text] = repeats.get(text, 0) + 1
    return ", ".join(text if times == 1 else f"{text} ({times})" for text, times in repeats.items())


def describe_backlogs(threads: list[Thread]) -> str:
    """Return how many events of these threads are queued and how many have failed, or nothing if there are none."""
    backlogs = [backlog for thread in threads for backlog in thread["backlogs"]]
    totals = {
        "queued": sum(backlog["queued"] for backlog in backlogs),
        "failed": sum(backlog["failed"] for backlog in backlogs),
    }
    return ", ".join(f"{count(total, 'event')} {state}" for state, total in totals.items() if total)


def count_failed_events(session: Session) -> int:
    return sum(backlog["failed"] for thread in session["threads"] for backlog in thread["backlogs"])


def can_resume(session: Session) -> bool:
    """Return whether a resume would have anything to do."""
    is_held = any(thread["status"] in ("paused", "failed") for thread in session["threads"])
    is_parked = any(wait["kind"] == "provider" for wait in own_waits(session))
    return is_held or is_parked or count_failed_events(session) > 0


def describe_resume(session: Session) -> str:
    """Return what a resume does to a session in this state."""
    if failed_events := count_failed_events(session):
        return f"Resumed {session['id']}. {count(failed_events, 'failed event')} will run again."
    if can_resume(session):
        return f"Resumed {session['id']}."
    if session["status"] == "stopped":
        return f"Nothing to resume: {session['id']} was stopped, which cancelled its work. A message starts it again."
    return f"Nothing to resume: {session['id']} is not paused and has not failed."


def _describe_wait(wait: Wait, now: float) -> str:
    left = None if wait["until"] is None else duration(wait["until"] - now)
    match wait["kind"]:
        case "sleep" | "timer":
            return f"a timer in {left}" if left else "an event or a message"
        case "subscription":
            return f"events from {wait['name']}"
        case "child":
            return f"thread {wait['id']}"
        case "prompt":
            return "your answer"
        case "provider":
            return f"the provider (next try in {left})" if left else "the provider"
    return wait["name"] or wait["kind"]


def call_progress(view: View) -> tuple[str, str] | None:
    """The call that a view reports on, and how far it has come. Tools may send anything here."""
    match view["content"]:
        case {"call": str(call), "tool": str(tool), "progress": int(done) | float(done)} as report:
            total, message = report.get("total"), report.get("message")
            amount = " of ".join(
                str(round(n, 2)).removesuffix(".0") for n in (done, total) if isinstance(n, int | float)
            )
            return call, f"{tool}: {amount}{f', {message}' if message else ''}"
    return None


def overview(session: Session, now: float, width: int) -> Iterator[Line]:
    yield from fields(
        [
            ("Session", [session["id"], "  ", (clip(session["title"] or "", max(width - 23, 10)), "bold")]),
            ("Status", [status_span(session["status"]), *([": ", session["error"]] if session["error"] else [])]),
            ("Folder", [short_path(session["cwd"])]),
            ("Model", [session["model"]]),
            ("Usage", [describe_usage(session["usage"])]),
            *(("" if row else "Threads", line) for row, line in enumerate(thread_tree(session["threads"], now))),
        ]
    )
    yield from map(warning, session["warnings"])


def describe_usage(usage: Usage) -> str:
    cached = f" ({usage['cache_read_tokens']:,} cached)" if usage["cache_read_tokens"] else ""
    cost = f", {dollars(usage['cost'])}" if usage["cost"] else ""
    return f"{count(usage['input_tokens'], 'token')} in{cached}, {usage['output_tokens']:,} out{cost}"


def thread_tree(threads: list[Thread], now: float) -> Iterator[Line]:
    children: dict[str | None, list[Thread]] = {thread["id"]: [] for thread in threads}
    for thread in threads[1:]:
        # A thread that closed long ago is not listed, though a child of it may be.
        children.get(thread["parent"], children[threads[0]["id"]]).append(thread)

    def draw(thread: Thread, branch: str, trunk: str) -> Iterator[Line]:
        line: list[str | Span] = [(branch, "dim"), thread["id"], "  ", status_span(thread["status"])]
        if thread["waits"]:
            line += [" for " if thread["status"] == "waiting" else ", waits for ", describe_waits(thread["waits"], now)]
        if backlogs := describe_backlogs([thread]):
            line += [", ", (backlogs, "yellow")]
        if thread["error"] and thread["parent"]:
            line += [": ", clip(thread["error"], 200)]
        yield line
        for child in (below := children[thread["id"]]):
            last = child is below[-1]
            yield from draw(child, trunk + ("└─ " if last else "├─ "), trunk + ("   " if last else "│  "))

    return draw(threads[0], "", "")


def prompt_lines(prompt: Prompt) -> Iterator[Line]:
    """Never clipped: a person must see all that they approve."""
    first, *rest = split_lines(prompt["text"])
    yield [("? ", "yellow"), (first, "bold")]
    for line in rest:
        yield [("│ ", "yellow"), line]
    if url := prompt.get("url"):
        yield ["  Open ", (url, "cyan")]
    for index, choice in enumerate(prompt.get("choices") or ()):
        yield [(f"  {index + 1}. ", "yellow"), choice, (" (default)" if index == prompt["default"] else "", "dim")]


def open_prompts(session: Session) -> Iterator[Line]:
    """Each prompt, with the command that answers it."""
    for prompt in session["prompts"]:
        yield from prompt_lines(prompt)
        if prompt["kind"] != "oauth":
            which = f" --prompt {prompt['id']}" if len(session["prompts"]) > 1 else ""
            what = "TEXT" if prompt["kind"] == "input" else "NUMBER"
            yield [(f"Answer with `infinity answer {session['id']} {what}{which}`.", "dim")]
