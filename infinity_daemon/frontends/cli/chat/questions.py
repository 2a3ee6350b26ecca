"""The session's open prompts, asked one at a time."""

from infinity_daemon.client.types import Prompt
from infinity_daemon.frontends.cli.chat.markdown import wrap
from infinity_daemon.frontends.cli.chat.scrollback import Scrollback
from infinity_daemon.frontends.cli.sessions import prompt_lines
from infinity_daemon.frontends.cli.terminal import Line, clip

SHOWN_CHOICES = 9


class Questions:
    """What was typed before a prompt was drawn is no answer to it, and stays a message."""

    def __init__(self, scrollback: Scrollback) -> None:
        self._scrollback = scrollback
        self._open: list[Prompt] = []
        self._links: set[str] = set()
        self._current: Prompt | None = None
        self._is_armed = False
        self._drawn_at = 0
        self.answered: set[str] = set()
        self.selected = 0

    @property
    def asking(self) -> Prompt | None:
        """The prompt that the input now answers."""
        return self._current if self._is_armed and self._current and self._current["id"] not in self.answered else None

    def see(self, prompts: list[Prompt]) -> None:
        self._open = [prompt for prompt in prompts if prompt["kind"] != "oauth"]
        for prompt in prompts:
            if prompt["kind"] == "oauth" and prompt["id"] not in self._links:
                self._links.add(prompt["id"])
                self._write(prompt)

    def move(self, step: int) -> None:
        if (prompt := self.asking) and prompt["choices"]:
            self.selected = (self.selected + step) % len(prompt["choices"])

    def lines(self, is_typing: bool) -> list[Line]:
        prompt = next((prompt for prompt in self._open if prompt["id"] not in self.answered), None)
        if prompt != self._current:
            self._current, self._is_armed = prompt, False
            if prompt:
                self.selected = prompt["default"] or 0
                self._write(prompt)
        if prompt is None:
            return []
        self._is_armed = self._is_armed or not is_typing
        if not self._is_armed:
            return [[("Send or clear your message, and then answer this.", "yellow")]]
        width = self._scrollback.columns
        lines: list[Line] = []
        if self._scrollback.writes != self._drawn_at:  # Other output has come between the question and its choices.
            lines += [[], [("? ", "yellow"), (clip(prompt["text"], width - 3), "bold")]]
        first = max(self.selected + 1 - SHOWN_CHOICES, 0)
        for index, choice in list(enumerate(prompt["choices"]))[first : first + SHOWN_CHOICES]:
            is_selected = index == self.selected
            label = f"{'▸' if is_selected else ' '} {index + 1}. "
            for row, line in enumerate(wrap(choice, width - len(label), "bold" if is_selected else "") or [[]]):
                lines.append([(" " * len(label) if row else label, "yellow"), *line])
        if (more := len(prompt["choices"]) - first - SHOWN_CHOICES) > 0:
            lines.append([(f"  and {more:,} more", "dim")])
        return lines

    def _write(self, prompt: Prompt) -> None:
        self._scrollback.about(f"prompt {prompt['id']}")
        if "." in prompt["thread_id"]:
            self._scrollback.line((f"Thread {prompt['thread_id']} asks:", "dim"))
        self._scrollback.lines(prompt_lines({**prompt, "choices": []}))
        self._drawn_at = self._scrollback.writes
