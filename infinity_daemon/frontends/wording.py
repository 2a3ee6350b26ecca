"""Numbers, times, paths, waits and quotations as a person would write them, for every front end."""

import os
import time
from collections import Counter
from collections.abc import Iterable

from infinity_daemon.client.types import Wait

SECONDS_BY_UNIT = {"d": 86_400, "h": 3_600, "m": 60}


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 thread" or "1,200 threads"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def dollars(amount: float) -> str:
    """Return a price, with fractions of a cent if it is small."""
    if amount < 0.1:
        return f"${amount:,.4f}"
    return f"${amount:,.2f}"


def duration(seconds: float) -> str:
    """Return a time span, rounded to the largest unit that it holds about two of."""
    for unit, unit_seconds in SECONDS_BY_UNIT.items():
        if seconds >= 1.99 * unit_seconds:
            return f"{round(seconds / unit_seconds)}{unit}"
    return f"{max(round(seconds), 0)}s"


def local_time(at: float, now: float) -> str:
    """Return a time of day, with the date unless that is today's."""
    then = time.localtime(at)
    today = time.localtime(now)
    if (then.tm_year, then.tm_yday) == (today.tm_year, today.tm_yday):
        return time.strftime("%H:%M", then)
    return time.strftime("%Y-%m-%d %H:%M", then)


def short_path(path: str) -> str:
    """Return a path with `~` for the user's home."""
    home = os.path.expanduser("~")
    if path == home or path.startswith(f"{home}/"):
        return "~" + path.removeprefix(home)
    return path


def describe_waits(waits: Iterable[Wait], now: float) -> str:
    """Return the words that follow "waits for". Waits that read alike are counted."""
    phrases = []
    for phrase, times in Counter(_describe_wait(wait, now) for wait in waits).items():
        phrases.append(phrase if times == 1 else f"{phrase} ({times})")
    return ", ".join(phrases)


def _describe_wait(wait: Wait, now: float) -> str:
    until = wait["until"]
    match wait["kind"]:
        case "sleep" | "timer" if until is not None:
            return f"a timer in {duration(until - now)}"
        case "sleep" | "timer":
            return "an event or a message"
        case "subscription":
            return f"events from {wait['name']}"
        case "child":
            return f"thread {wait['id']}"
        case "prompt":
            return "your answer"
        case "provider" if until is not None:
            return f"the provider (next try in {duration(until - now)})"
        case "provider":
            return "the provider"
    return wait["name"] or wait["kind"]
