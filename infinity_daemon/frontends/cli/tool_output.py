"""What tools send for people to see: the `display` of a result, and reports of progress. Tools may send anything."""

from typing import NamedTuple

from infinity_daemon.client.types import Message, View


class Display(NamedTuple):
    text: str
    """The text to show in place of the result's own. For a patch, it is the file's path."""
    patch: str = ""


class CallProgress(NamedTuple):
    call_id: str
    text: str


def display_of(message: Message) -> Display | None:
    """Return the first of a message's `display` segments that a terminal can draw."""
    for segment in message.get("display", ()):
        match segment:
            case {"type": "text", "content": str(text)}:
                return Display(text)
            case {"type": "diff", "content": {"path": str(path), "patch": str(patch)}}:
                return Display(path, patch)
    return None


def call_progress(view: View) -> CallProgress | None:
    """Return how far a call has come, if that is what the view reports."""
    match view["content"]:
        case {"call": str(call_id), "tool": str(tool), "progress": int(done) | float(done)} as report:
            text = f"{tool}: {_amount(done)}"
            if isinstance(report.get("total"), int | float):
                text += f" of {_amount(report['total'])}"
            if report.get("message"):
                text += f", {report['message']}"
            return CallProgress(call_id, text)
    return None


def _amount(number: float) -> str:
    return str(round(number, 2)).removesuffix(".0")
