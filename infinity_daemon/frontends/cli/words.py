"""Numbers, times, paths and quotations as a person would write them."""

import os
import re
import time


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float) -> str:
    return f"${amount:,.{2 if amount >= 0.1 else 4}f}"


def duration(seconds: float) -> str:
    """Rounded, to a unit that it holds about two of."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 1.99 * size:
            return f"{round(seconds / size)}{unit}"
    return f"{max(round(seconds), 0)}s"


def moment(at: float, now: float) -> str:
    """Local time, with the date unless that is today's."""
    then = time.localtime(at)
    return time.strftime("%H:%M" if then[:3] == time.localtime(now)[:3] else "%Y-%m-%d %H:%M", then)


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in `text` can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, text.removesuffix("\n"), fence])


def short_path(path: str) -> str:
    home = os.path.expanduser("~")
    return f"~{path[len(home) :]}" if f"{path}/".startswith(f"{home}/") else path
