"""`Narrator`: turns a session's events into the protocol's updates. Start at `Narrator.updates_for`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from acp import schema

from infinity_daemon.client.types import Event, Message, Session
from infinity_daemon.content.plain_text import fenced
from infinity_daemon.frontends.acp.calls import as_title, call_start, images_of, result_fields
from infinity_daemon.frontends.job_messages import is_notice, notice_title, trigger_said_back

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
ChunkType = type[schema.UserMessageChunk | schema.AgentMessageChunk | schema.AgentThoughtChunk]
TITLES_BY_SOURCE = {"child": "Report from a thread", "parent": "Message from the parent"}


def model_options(current: str, models: Sequence[str]) -> Options:
    """Return the editor's menu of models."""
    if not current:
        return []
    choices = [schema.SessionConfigSelectOption(value=name, name=name) for name in dict.fromkeys([*models, current])]
    return [
        schema.SessionConfigOptionSelect(
            id="model", name="Model", category="model", current_value=current, options=choices
        )
    ]


class _Addition(NamedTuple):
    """Text that the editor has yet to be shown."""

    text: str
    starts_over: bool = False
    """It replaces what was shown before, and does not continue it."""


@dataclass(slots=True)
class _StreamedText:
    """A reply or a thought as the editor has it.

    An editor cannot take text back. So a stream that starts again shows nothing for as long as it repeats itself.
    """

    shown: str = ""
    position: int = 0
    """How far the present stream has got."""

    def restart(self) -> None:
        self.position = 0

    def add(self, piece: str) -> _Addition:
        start = self.position
        self.position += len(piece)
        already_shown = self.shown[start : self.position]
        if piece.startswith(already_shown):
            new_text = piece.removeprefix(already_shown)
            self.shown += new_text
            return _Addition(new_text)
        self.shown = self.shown[:start] + piece
        return _Addition(self.shown, starts_over=True)

    def finish(self, whole: str) -> _Addition:
        """Take the text as it was stored, and be ready for the next."""
        shown = self.shown
        self.shown = ""
        self.position = 0
        if whole.startswith(shown):
            return _Addition(whole.removeprefix(shown))
        return _Addition(whole, starts_over=whole.strip() != shown.strip())


class Narrator:
    """Keeps track of what the editor shows of one session, and says what to add."""

    def __init__(self, session: Session, models: Sequence[str]) -> None:
        self.editor_message_ids: set[str] = set()
        """The ids of the messages that the editor sent, and so shows already."""
        self._folder = session["cwd"]
        self._model = session["model"]
        self._title = ""
        self._models = models
        self._reply = _StreamedText()
        self._thought = _StreamedText()
        self._open_calls: dict[str, str] = {}
        """The tools' names for the calls that the editor shows without a result, by call."""
        self._pending_calls: set[str] = set()
        """The open calls that it does not show as in progress yet."""
        self._shown_warnings: set[str] = set()
        self._last_chunk_type: ChunkType | None = None
        """The type of the last update, if that was text which the next could be joined to."""
        self._paragraph_ended = False

    def updates_for(self, event: Event) -> Iterator[Update]:
        match event:
            case ("delta", piece):
                yield from self._add_reply(self._reply.add(piece["text"]))
            case ("thinking", piece):
                yield from self._add_thought(self._thought.add(piece["text"]))
            case ("discard", _) | ("disconnected", _):
                self.stream_restarted()
            case ("message", message):
                yield from self._message_updates(message)
            case ("status", session):
                yield from self._status_updates(session)

    def remark(self, text: str) -> Iterator[Update]:
        """Yield a paragraph of our own, among the agent's."""
        self._paragraph_ended = True
        yield from self._chunk(schema.AgentMessageChunk, f"{text}\n\n")
        self._last_chunk_type = None

    def stream_restarted(self) -> None:
        """Note that the reply which is being written will come again from its start."""
        self._reply.restart()
        self._thought.restart()

    def user_spoke(self) -> None:
        """Note that the editor has drawn a prompt of its own, which parts what follows from what went before."""
        self._last_chunk_type = None

    def drop_unfinished_reply(self) -> Iterator[Update]:
        """Mark what was streamed of a reply as void, once no reply is being written."""
        self._thought.finish("")
        yield from self._add_reply(self._reply.finish(""))

    def _add_reply(self, addition: _Addition) -> Iterator[Update]:
        if addition.starts_over:
            yield from self.remark("*That reply was cut off, and does not count.*")
        yield from self._chunk(schema.AgentMessageChunk, addition.text)

    def _add_thought(self, addition: _Addition) -> Iterator[Update]:
        if addition.starts_over:
            self._paragraph_ended = True
        yield from self._chunk(schema.AgentThoughtChunk, addition.text)

    def _chunk(self, chunk_type: ChunkType, text: str) -> Iterator[Update]:
        if not text:
            return
        # Editors join chunks of one type with nothing between them.
        if self._paragraph_ended and self._last_chunk_type is chunk_type:
            text = f"\n\n{text}"
        self._last_chunk_type = chunk_type
        self._paragraph_ended = False
        yield chunk_type(content=schema.TextContentBlock(text=text))

    def _message_updates(self, message: Message) -> Iterator[Update]:
        match message["role"]:
            case "user" if message.get("id") in self.editor_message_ids:
                self.editor_message_ids.remove(message["id"])
                return
            case "user":
                yield from self._chunk(schema.UserMessageChunk, message["text"])
                yield from (schema.UserMessageChunk(content=image) for image in images_of(message))
            case "assistant":
                yield from self._reply_updates(message)
            case "summary":
                yield from self.remark("*Compacted the earlier messages into a summary.*")
            case "event" if is_notice(message):
                # The daemon's own may quote a command's output, which is no Markdown.
                text = message["text"] if "thread" in message else fenced(message["text"])
                yield from self.remark(f"*{notice_title(message)}:*\n\n{text}")
            case _:
                trigger = trigger_said_back(self._open_calls.get(message.get("call", ""), ""), message)
                yield self._result_update(message)
                if trigger:  # An editor folds a call's result away.
                    yield from self.remark(fenced(trigger))
                return
        self._paragraph_ended = True

    def _reply_updates(self, message: Message) -> Iterator[Update]:
        rest_of_thought = self._thought.finish(message.get("thinking", ""))
        if not rest_of_thought.starts_over:  # A thought is not worth showing twice.
            yield from self._add_thought(rest_of_thought)
        yield from self._add_reply(self._reply.finish(message["text"]))
        if message.get("interrupted"):
            yield from self.remark("*Interrupted.*")
        for call in message.get("calls", ()):
            self._last_chunk_type = None
            self._pending_calls.add(call["id"])
            self._open_calls[call["id"]] = call["name"]
            yield call_start(call, self._folder)

    def _result_update(self, message: Message) -> Update:
        """Return a result as the end of its call. Anything else, such as an event, is drawn as a call of its own."""
        fields = result_fields(message, self._folder)
        call_id = message.get("call", "")
        is_result = message["role"] == "tool" or message.get("source") == "result"
        if is_result and call_id in self._open_calls:
            del self._open_calls[call_id]
            self._pending_calls.discard(call_id)
            return schema.ToolCallProgress(tool_call_id=call_id, **fields)
        self._last_chunk_type = None
        title = as_title(_title_of(message))
        return schema.ToolCallStart(tool_call_id=f"message-{message['seq']}", title=title, kind="other", **fields)

    def _status_updates(self, session: Session) -> Iterator[Update]:
        for wait in session["threads"][0]["waits"]:
            if wait["kind"] != "prompt" and wait["id"] in self._pending_calls:
                self._pending_calls.remove(wait["id"])
                yield schema.ToolCallProgress(tool_call_id=wait["id"], status="in_progress")
        if session["title"] and session["title"] != self._title:
            self._title = session["title"]
            yield schema.SessionInfoUpdate(title=self._title)
        if session["model"] != self._model:
            self._model = session["model"]
            yield schema.ConfigOptionUpdate(config_options=model_options(self._model, self._models))
        for warning in session["warnings"]:
            if warning not in self._shown_warnings:
                self._shown_warnings.add(warning)
                yield from self.remark(f"*Warning:*\n{fenced(warning)}")


def _title_of(message: Message) -> str:
    """Return a title for an event or a result that is drawn by itself."""
    if message.get("source") in TITLES_BY_SOURCE:
        return TITLES_BY_SOURCE[message["source"]]
    if "tool" in message:
        return f"Event from {message['tool']}"
    return "Result"
