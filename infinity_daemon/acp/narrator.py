"""Turns a session's events into the protocol's updates. Start at `Narrator.tell`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from acp import schema

from infinity_daemon.acp.calls import call_start, images_of, result_fields, title
from infinity_daemon.client.types import Event, Message, Session

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.SessionInfoUpdate
    | schema.ConfigOptionUpdate
)
Options = list[schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean]
_SOURCES = {"child": "Report from a thread", "parent": "Message from the parent"}


def model_options(current: str, models: Sequence[str]) -> Options:
    if not current:
        return []
    choices = [schema.SessionConfigSelectOption(value=name, name=name) for name in dict.fromkeys([*models, current])]
    return [
        schema.SessionConfigOptionSelect(
            id="model", name="Model", category="model", current_value=current, options=choices
        )
    ]


@dataclass(slots=True)
class Draft:
    """Streamed text. An editor cannot take any back, so a stream that starts again is silent while it agrees."""

    shown: str = ""
    agreed: int = 0

    def add(self, piece: str) -> tuple[str, bool]:
        """What to show, and whether that starts over."""
        start, end = self.agreed, self.agreed + len(piece)
        seen, self.agreed = self.shown[start:end], end
        if piece.startswith(seen):
            self.shown += piece[len(seen) :]
            return piece[len(seen) :], False
        self.shown = self.shown[:start] + piece
        return self.shown, True

    def finish(self, whole: str) -> tuple[str, bool]:
        shown, self.shown, self.agreed = self.shown, "", 0
        return (whole[len(shown) :], False) if whole.startswith(shown) else (whole, whole.strip() != shown.strip())


class Narrator:
    def __init__(self, session: Session, models: Sequence[str], fenced: Callable[[str], str]) -> None:
        self.own_messages: set[str] = set()
        """The ids of those that the editor sent, and so shows already."""
        self._folder, self._model, self._title = session["cwd"], session["model"], ""
        self._models, self._fenced = models, fenced
        self._reply, self._thought = Draft(), Draft()
        self._pending: set[str] = set()
        self._open: set[str] = set()
        self._warnings: set[str] = set()
        self._speaker: type | None = None
        self._paragraph_ended = False

    def tell(self, event: Event) -> Iterator[Update]:
        match event:
            case ("delta", piece):
                yield from self._say(*self._reply.add(piece["text"]))
            case ("thinking", piece):
                yield from self._think(*self._thought.add(piece["text"]))
            case ("discard", _) | ("disconnected", _):
                self._reply.agreed = self._thought.agreed = 0
            case ("message", message):
                yield from self._message(message)
            case ("status", session):
                yield from self._status(session)

    def note(self, text: str) -> Iterator[Update]:
        """A paragraph of our own among the agent's."""
        self._paragraph_ended = True
        yield from self._chunk(schema.AgentMessageChunk, f"{text}\n\n")
        self._speaker = None

    def user_spoke(self) -> None:
        """The editor has drawn a prompt of its own, which parts what follows from what went before."""
        self._speaker = None

    def drop_draft(self) -> Iterator[Update]:
        """No reply is being written, so what was streamed of one has come to nothing."""
        self._thought.finish("")
        yield from self._say(*self._reply.finish(""))

    def _say(self, text: str, starts_over: bool) -> Iterator[Update]:
        if starts_over:
            yield from self.note("*That reply was cut off, and does not count.*")
        yield from self._chunk(schema.AgentMessageChunk, text)

    def _think(self, text: str, starts_over: bool) -> Iterator[Update]:
        self._paragraph_ended |= starts_over
        yield from self._chunk(schema.AgentThoughtChunk, text)

    def _chunk(
        self, speaker: type[schema.UserMessageChunk | schema.AgentMessageChunk | schema.AgentThoughtChunk], text: str
    ) -> Iterator[Update]:
        """Editors join one speaker's chunks with nothing between them."""
        if text:
            gap = "\n\n" * (self._paragraph_ended and self._speaker is speaker)
            self._speaker, self._paragraph_ended = speaker, False
            yield speaker(content=schema.TextContentBlock(text=gap + text))

    def _message(self, message: Message) -> Iterator[Update]:
        match message["role"]:
            case "user" if message.get("id") in self.own_messages:
                self.own_messages.remove(message["id"])
                return
            case "user":
                yield from self._chunk(schema.UserMessageChunk, message["text"])
                yield from (schema.UserMessageChunk(content=image) for image in images_of(message))
            case "assistant":
                thought, differs = self._thought.finish(message.get("thinking", ""))
                yield from self._think("" if differs else thought, False)
                yield from self._say(*self._reply.finish(message["text"]))
                for call in message.get("calls", ()):
                    self._speaker = None
                    self._pending.add(call["id"])
                    self._open.add(call["id"])
                    yield call_start(call, self._folder)
            case "summary":
                yield from self.note("*Compacted the earlier messages into a summary.*")
            case _:
                yield self._result(message)
                return
        self._paragraph_ended = True

    def _result(self, message: Message) -> Update:
        """One whose call the editor does not have open, such as an event, stands alone."""
        fields, call = result_fields(message, self._folder, self._fenced), message.get("call", "")
        if call in self._open and (message["role"] == "tool" or message.get("source") == "result"):
            self._open.remove(call)
            self._pending.discard(call)
            return schema.ToolCallProgress(tool_call_id=call, **fields)
        self._speaker = None
        name = f"Event from {message['tool']}" if "tool" in message else "Result"
        name = _SOURCES.get(message.get("source", ""), name)
        return schema.ToolCallStart(tool_call_id=f"message-{message['seq']}", title=title(name), kind="other", **fields)

    def _status(self, session: Session) -> Iterator[Update]:
        for wait in session["threads"][0]["waits"]:
            if wait["kind"] != "prompt" and wait["id"] in self._pending:
                self._pending.remove(wait["id"])
                yield schema.ToolCallProgress(tool_call_id=wait["id"], status="in_progress")
        if session["title"] and session["title"] != self._title:
            self._title = session["title"]
            yield schema.SessionInfoUpdate(title=self._title)
        if session["model"] != self._model:
            self._model = session["model"]
            yield schema.ConfigOptionUpdate(config_options=model_options(self._model, self._models))
        for warning in session["warnings"]:
            if warning not in self._warnings:
                self._warnings.add(warning)
                yield from self.note(f"*Warning:*\n{self._fenced(warning)}")
