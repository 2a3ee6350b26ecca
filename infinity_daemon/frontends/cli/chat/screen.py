"""`Screen`: the input and the lines around it, with prompt-toolkit."""

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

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

from infinity_daemon.frontends.cli.chat.conversation import USER_INDENT, USER_MARK
from infinity_daemon.frontends.cli.chat.mentions import ends_in_mention
from infinity_daemon.frontends.cli.chat.scrollback import Scrollback
from infinity_daemon.frontends.cli.terminal import ATTRIBUTE_CODES, COLOR_CODES, Line, as_span, escape

FRAME_SECONDS = 0.03
INPUT_ROWS = 6
"""The rows that the lines above the input leave free for it, and for those below it."""
COMPLETION_ROWS = 8
# A terminal that knows these two shows all that comes between them at once.
BEGIN_FRAME = "\x1b[?2026h"
END_FRAME = "\x1b[?2026l"
FIRST_BRIGHT_COLOR_CODE = 90


class Frame(NamedTuple):
    """What the screen shows around the input."""

    above: list[Line]
    placeholder: str
    """The text of the input while it is empty."""
    below: list[Line]
    refresh_seconds: float | None
    """How soon the next frame is due even if nothing happens."""


class Handlers(NamedTuple):
    """The functions that the screen calls."""

    next_frame: Callable[[], Frame]
    submit: Callable[[str], None]
    interrupt: Callable[[], None]
    move_selection: Callable[[int], None]
    is_choosing: Callable[[], bool]
    """Says whether the arrow keys move among a prompt's choices, and not through the input's history."""


class Screen:
    def __init__(self, handlers: Handlers, scrollback: Scrollback, history_path: str, completer: Completer) -> None:
        self._handlers = handlers
        self._scrollback = scrollback
        self._frame = Frame(above=[], placeholder="", below=[], refresh_seconds=None)
        self._refresh_timer: asyncio.TimerHandle | None = None
        self._input = Buffer(
            multiline=True,
            history=_private_history(history_path),
            completer=ThreadedCompleter(completer),
            complete_while_typing=Condition(self._invites_completion),
        )
        output = create_output()
        # Without the cursor's position, the input takes only the rows that it needs, and never waits for the terminal.
        output.enable_cpr = False  # type: ignore[attr-defined]
        self._app: Application[None] = Application(
            self._layout(),
            _style_sheet(),
            key_bindings=self._key_bindings(),
            erase_when_done=True,
            min_redraw_interval=FRAME_SECONDS,
            terminal_size_polling_interval=None,
            before_render=self._before_render,
            after_render=self._after_render,
            output=output,
        )

    async def run(self) -> None:
        """Take keys and draw frames, until this is closed or the terminal has gone."""
        with suppress(EOFError):
            await self._app.run_async(set_exception_handler=False)

    def close(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    def redraw(self) -> None:
        """Have a new frame drawn soon."""
        self._app.invalidate()

    # The input

    @property
    def input_text(self) -> str:
        return self._input.text

    def _invites_completion(self) -> bool:
        return self.input_text.startswith("/") or ends_in_mention(self._input.document.current_line_before_cursor)

    def clear_input(self, *, keep_in_history: bool) -> None:
        self._input.reset(append_to_history=keep_in_history)

    def restore_input(self, text: str) -> None:
        """Put a text back into the input, unless the user has typed something else by now."""
        if not self._input.text:
            self._input.insert_text(text)

    def _key_bindings(self) -> KeyBindings:
        handlers = self._handlers
        is_typing = has_focus(self._input)  # This is false during a search of the history.
        is_empty = is_typing & Condition(lambda: not self.input_text)
        is_choosing = is_empty & Condition(handlers.is_choosing)
        keys = KeyBindings()
        keys.add("enter", filter=is_typing)(lambda _: self._on_enter())
        keys.add("escape", "enter", filter=is_typing)(lambda _: self._input.insert_text("\n"))
        keys.add("c-j", filter=is_typing)(lambda _: self._input.insert_text("\n"))
        keys.add("up", filter=is_choosing)(lambda _: handlers.move_selection(-1))
        keys.add("down", filter=is_choosing)(lambda _: handlers.move_selection(1))
        keys.add("c-c", filter=is_typing)(lambda _: handlers.interrupt())
        keys.add("<sigint>")(lambda _: handlers.interrupt())
        keys.add("c-d", filter=is_empty)(lambda _: self.close())
        keys.add("c-z")(lambda _: self._app.suspend_to_background())
        keys.add("c-x", "c-e", filter=is_typing)(lambda _: self._open_editor())
        return keys

    def _on_enter(self) -> None:
        if self._input.document.is_cursor_at_the_end and self.input_text.endswith("\\"):
            self._input.delete_before_cursor()
            self._input.insert_text("\n")
        else:
            self._handlers.submit(self.input_text)

    def _open_editor(self) -> None:
        self._input.open_in_editor()  # Its task is not returned, since a key binding would try to run that again.

    # Drawing

    def _layout(self) -> Layout:
        placeholder = AfterInput(lambda: self._frame.placeholder, "class:dim")
        search = SearchToolbar()
        control = BufferControl(
            self._input,
            input_processors=[ConditionalProcessor(placeholder, Condition(lambda: not self.input_text))],
            search_buffer_control=search.control,
            preview_search=True,
        )
        input_window = Window(control, wrap_lines=True, dont_extend_height=True, get_line_prefix=_input_prefix)
        rows: list[AnyContainer] = [
            Window(FormattedTextControl(lambda: _as_fragments(self._frame.above)), dont_extend_height=True),
            input_window,
            search,
            VSplit([CompletionsMenu(max_height=COMPLETION_ROWS)], align=HorizontalAlign.LEFT),
            Window(FormattedTextControl(lambda: _as_fragments(self._frame.below)), dont_extend_height=True),
        ]
        return Layout(HSplit(rows, align=VerticalAlign.TOP, window_too_small=Window()), input_window)

    def _before_render(self, _: object) -> None:
        frame = self._handlers.next_frame()
        rows_above = max(self._app.output.get_size().rows - INPUT_ROWS, 1)
        self._frame = frame._replace(above=frame.above[-rows_above:])
        self._app.output.write_raw(BEGIN_FRAME)
        if self._scrollback.held:
            self._app.renderer.erase()
            self._scrollback.release()

    def _after_render(self, _: object) -> None:
        self._app.output.write_raw(END_FRAME)
        self._app.output.flush()
        if self._refresh_timer:
            self._refresh_timer.cancel()
        if self._frame.refresh_seconds:
            self._refresh_timer = asyncio.get_running_loop().call_later(self._frame.refresh_seconds, self.redraw)


def _private_history(path: str) -> FileHistory:
    """Return the input's history, in a file that only its owner can read."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with open(path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        os.fchmod(file.fileno(), 0o600)
    return FileHistory(path)


def _style_sheet() -> Style:
    """Return a class for each of our style names, and a menu of completions in the terminal's own colours."""
    rules = {
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:default reverse",
        "completion-menu.meta.completion": "bg:default fg:default dim",
        "completion-menu.meta.completion.current": "bg:default fg:default nodim",
        "scrollbar.background": "bg:default",
        "scrollbar.button": "bg:default",
    }
    for name, code in COLOR_CODES.items():
        rules[name] = f"ansibright{name}" if code >= FIRST_BRIGHT_COLOR_CODE else f"ansi{name}"
    for name in ATTRIBUTE_CODES:
        rules[name] = name
    return Style.from_dict(rules)


def _input_prefix(line_number: int, wrap_count: int) -> StyleAndTextTuples:
    is_first_row = line_number == 0 and wrap_count == 0
    return [("class:bold,cyan", USER_MARK if is_first_row else USER_INDENT)]


def _as_fragments(lines: Iterable[Line]) -> StyleAndTextTuples:
    """Return lines as prompt-toolkit takes them, escaped."""
    fragments: StyleAndTextTuples = []
    for line in lines:
        for text, style in map(as_span, line):
            classes = " ".join(f"class:{name}" for name in style.split())
            fragments.append((classes, escape(text).replace("\n", " ")))
        fragments.append(("", "\n"))
    return fragments[:-1]
