"""The input and the lines around it, with prompt-toolkit. Start at `Screen`."""

import asyncio
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, ThreadedCompleter
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import BufferControl, CompletionsMenu, FormattedTextControl, HSplit, Layout, VSplit, Window
from prompt_toolkit.layout.containers import AnyContainer, HorizontalAlign, VerticalAlign
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.output import create_output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from infinity_daemon.frontends.cli.chat.conversation import USER_MARK
from infinity_daemon.frontends.cli.terminal import COLORS, Line, escape

if TYPE_CHECKING:
    from infinity_daemon.frontends.cli.chat.controller import Chat

FRAME_SECONDS = 0.03
INPUT_ROWS = 6
"""Kept free below the lines that change."""
_BEGIN_UPDATE, _END_UPDATE = "\x1b[?2026h", "\x1b[?2026l"  # A terminal that knows these shows a frame all at once.
_STYLE = Style.from_dict(
    {
        **{name: f"ansi{'bright' * (code > 90)}{name}" for name, code in COLORS.items()},
        **{name: name for name in ("bold", "dim", "italic", "underline", "strike")},
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:default reverse",
        "completion-menu.meta.completion": "bg:default fg:default dim",
        "completion-menu.meta.completion.current": "bg:default fg:default nodim",
        "scrollbar.background": "bg:default",
        "scrollbar.button": "bg:default",
    }
)


class Frame(NamedTuple):
    above: list[Line]
    placeholder: str
    below: list[Line]
    refresh_seconds: float | None


def private_history(path: str) -> FileHistory:
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with open(path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        os.fchmod(file.fileno(), 0o600)
    return FileHistory(path)


class Screen:
    def __init__(self, chat: "Chat", history: FileHistory, completer: Completer) -> None:
        self._chat = chat
        self._frame = Frame([], "", [], None)
        self._timer: asyncio.TimerHandle | None = None
        self.input: Buffer = Buffer(
            multiline=True,
            history=history,
            completer=ThreadedCompleter(completer),
            complete_while_typing=Condition(lambda: self.input.text.startswith("/")),
        )
        output = create_output()
        # Without the cursor's position, the input takes only the rows that it needs, and never waits for the terminal.
        output.enable_cpr = False  # type: ignore[attr-defined]
        self.app: Application[None] = Application(
            self._layout(),
            _STYLE,
            key_bindings=self._keys(),
            erase_when_done=True,
            min_redraw_interval=FRAME_SECONDS,
            terminal_size_polling_interval=None,
            before_render=self._before_render,
            after_render=self._after_render,
            output=output,
        )

    def _layout(self) -> Layout:
        placeholder = AfterInput(lambda: self._frame.placeholder, "class:dim")
        search = SearchToolbar()
        control = BufferControl(
            self.input,
            input_processors=[ConditionalProcessor(placeholder, Condition(lambda: not self.input.text))],
            search_buffer_control=search.control,
            preview_search=True,
        )
        entry = Window(
            control,
            wrap_lines=True,
            dont_extend_height=True,
            get_line_prefix=lambda line, wraps: [("class:bold,cyan", "  " if line or wraps else USER_MARK)],
        )
        rows: list[AnyContainer] = [
            Window(FormattedTextControl(lambda: _fragments(self._frame.above)), dont_extend_height=True),
            entry,
            search,
            VSplit([CompletionsMenu(max_height=8)], align=HorizontalAlign.LEFT),
            Window(FormattedTextControl(lambda: _fragments(self._frame.below)), dont_extend_height=True),
        ]
        return Layout(HSplit(rows, align=VerticalAlign.TOP, window_too_small=Window()), entry)

    def _keys(self) -> KeyBindings:
        keys, chat, entry = KeyBindings(), self._chat, self.input
        typing = has_focus(entry)
        empty = typing & Condition(lambda: not entry.text)
        choosing = empty & Condition(lambda: bool((prompt := chat.questions.asking) and prompt["choices"]))
        keys.add("enter", filter=typing)(lambda _: self._enter())
        keys.add("escape", "enter", filter=typing)(lambda _: entry.insert_text("\n"))
        keys.add("c-j", filter=typing)(lambda _: entry.insert_text("\n"))
        keys.add("up", filter=choosing)(lambda _: chat.questions.move(-1))
        keys.add("down", filter=choosing)(lambda _: chat.questions.move(1))
        keys.add("c-c", filter=typing)(lambda _: chat.interrupt())
        keys.add("<sigint>")(lambda _: chat.interrupt())
        keys.add("c-d", filter=empty)(lambda _: chat.leave())
        keys.add("c-z")(lambda _: self.app.suspend_to_background())
        keys.add("c-x", "c-e", filter=typing)(lambda _: self._edit())
        return keys

    def _enter(self) -> None:
        if self.input.document.is_cursor_at_the_end and self.input.text.endswith("\\"):
            self.input.delete_before_cursor()
            self.input.insert_text("\n")
        else:
            self._chat.submit(self.input.text)

    def _edit(self) -> None:
        self.input.open_in_editor()

    def _before_render(self, _: object) -> None:
        frame = self._chat.frame()
        room = max(self.app.output.get_size().rows - INPUT_ROWS, 1)
        self._frame = frame._replace(above=frame.above[-room:])
        self.app.output.write_raw(_BEGIN_UPDATE)
        if self._chat.scrollback.held:
            self.app.renderer.erase()
            self._chat.scrollback.release()

    def _after_render(self, _: object) -> None:
        self.app.output.write_raw(_END_UPDATE)
        self.app.output.flush()
        if self._timer:
            self._timer.cancel()
        if seconds := self._frame.refresh_seconds:
            self._timer = asyncio.get_running_loop().call_later(seconds, self.app.invalidate)


def _fragments(lines: Iterable[Line]) -> StyleAndTextTuples:
    fragments: StyleAndTextTuples = []
    for line in lines:
        for text, style in ((part, "") if isinstance(part, str) else part for part in line):
            fragments.append((" ".join(f"class:{name}" for name in style.split()), escape(text).replace("\n", " ")))
        fragments.append(("", "\n"))
    return fragments[:-1]
