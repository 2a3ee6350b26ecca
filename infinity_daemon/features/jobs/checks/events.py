"""What a run is told of its check: `describe_change`, or `describe_no_change` if it was started by hand."""

from infinity_daemon.core.values import shorten
from infinity_daemon.features.jobs.checks.line_diff import changed_lines
from infinity_daemon.features.jobs.checks.observation import Observation
from infinity_daemon.processes.isolated import IsolatedFailure, run_isolated
from infinity_daemon.tools.fencing import fenced_as_outside_data

LONGEST_EVENT = 20_000
COMPARING_SECONDS = 10


async def describe_change(baseline: Observation, seen: Observation) -> str:
    """Return the text of an event for an output that has news. Raises Unavailable if no process can be started."""
    if seen.kind == "feed":
        return _describe_new_items(seen)
    try:
        lines = await run_isolated(changed_lines, baseline.text, seen.text, seconds=COMPARING_SECONDS)
    except IsolatedFailure:
        return _event("The check's output has changed too much to be compared. Below is what it is now.", seen.text)
    return _event("The check's output has changed. Below is the difference: - marks what went, + what came.", lines)


def describe_no_change(seen: Observation) -> str:
    if not seen.text:
        return "The check has found no change. Its output is empty."
    return _event("The check has found no change. Below is its output.", seen.text)


def _describe_new_items(feed: Observation) -> str:
    introduction = f"Below is what is new in the feed (items: {feed.new_item_count:,})."
    if feed.new_item_count > len(feed.new_items):
        introduction += f" The list is cut after the first {len(feed.new_items)}."
    text = "\n\n".join(item.text for item in feed.new_items)
    if len(text) > LONGEST_EVENT:  # It is better to know of all items than to know all of a few.
        introduction += " The list lacks their summaries, for want of room."
        text = "\n\n".join(item.heading or item.summary for item in feed.new_items)
    return _event(introduction, text)


def _event(introduction: str, text: str) -> str:
    if len(text) > LONGEST_EVENT:
        introduction += f" It has {len(text):,} characters, so its middle is cut."
    return fenced_as_outside_data(introduction, shorten(text, LONGEST_EVENT))
