"""`Questions`: the session's open prompts, asked one at a time."""

from infinity_daemon.client.types import Prompt
from infinity_daemon.frontends.cli.chat.markdown import wrap
from infinity_daemon.frontends.cli.chat.scrollback import Scrollback
from infinity_daemon.frontends.cli.prompts import REASON_HINT, question_lines, takes_answer
from infinity_daemon.frontends.cli.terminal import Line, clip, dim_line

SHOWN_CHOICES = 9


def prompt_topic(prompt: Prompt) -> str:
    """Return the scrollback's topic for a prompt's question and its answer."""
    return f"prompt {prompt['id']}"


class Questions:
    """Writes each prompt's question into the scrollback, and keeps its choices above the input.

    What was typed before a prompt was drawn is no answer to it, and stays a message.
    """

    def __init__(self, scrollback: Scrollback) -> None:
        self.answered_ids: set[str] = set()
        """The prompts that the user has answered here, which a status may still list."""
        self.selected_index = 0
        self._scrollback = scrollback
        self._open_prompts: list[Prompt] = []
        self._shown_sign_in_ids: set[str] = set()
        self._shown_prompt: Prompt | None = None
        self._input_was_empty = False
        """True once the input has been empty with the shown prompt on the screen."""
        self._write_count_at_question = 0

    @property
    def awaiting_answer(self) -> Prompt | None:
        """The prompt that the input now answers."""
        prompt = self._shown_prompt
        if prompt and self._input_was_empty and prompt["id"] not in self.answered_ids:
            return prompt
        return None

    def update(self, prompts: list[Prompt]) -> None:
        """Take the open prompts of a new status. A sign-in needs no answer, so its link is written at once."""
        self._open_prompts = [prompt for prompt in prompts if takes_answer(prompt)]
        for prompt in prompts:
            if not takes_answer(prompt) and prompt["id"] not in self._shown_sign_in_ids:
                self._shown_sign_in_ids.add(prompt["id"])
                self._write_question(prompt)

    def move_selection(self, step: int) -> None:
        prompt = self.awaiting_answer
        if prompt and prompt["choices"]:
            self.selected_index = (self.selected_index + step) % len(prompt["choices"])

    def lines(self, is_typing: bool) -> list[Line]:
        """Turn to the first prompt that has no answer, and return its lines for above the input."""
        prompt = self._show_next_prompt()
        if prompt is None:
            return []
        if not is_typing:
            self._input_was_empty = True
        if not self._input_was_empty:
            return [[("Send or clear your message, and then answer this.", "yellow")]]
        width = self._scrollback.width
        lines: list[Line] = []
        if self._scrollback.write_count != self._write_count_at_question:
            # Other output has come between the question and its choices.
            lines += [[], [("? ", "yellow"), (clip(prompt["text"], width - 3), "bold")]]
        lines += self._choice_lines(prompt["choices"], width)
        if prompt["kind"] == "approval":
            lines.append(dim_line(clip(f"  {REASON_HINT}", width - 1)))
        return lines

    def _show_next_prompt(self) -> Prompt | None:
        unanswered = (prompt for prompt in self._open_prompts if prompt["id"] not in self.answered_ids)
        prompt = next(unanswered, None)
        if prompt != self._shown_prompt:
            self._shown_prompt = prompt
            self._input_was_empty = False
            if prompt:
                self.selected_index = prompt["default"]
                self._write_question(prompt)
        return prompt

    def _choice_lines(self, choices: list[str], width: int) -> list[Line]:
        """Return a window on the choices, which scrolls to keep the selected one in view."""
        start = max(self.selected_index + 1 - SHOWN_CHOICES, 0)
        end = start + SHOWN_CHOICES
        lines: list[Line] = []
        for index, choice in enumerate(choices[start:end], start):
            if index == self.selected_index:
                label = f"▸ {index + 1}. "
                style = "bold"
            else:
                label = f"  {index + 1}. "
                style = ""
            first_row, *other_rows = wrap(choice, width - len(label), style) or [[]]
            lines.append([(label, "yellow"), *first_row])
            lines += [[" " * len(label), *row] for row in other_rows]
        if len(choices) > end:
            lines.append(dim_line(f"  and {len(choices) - end:,} more"))
        return lines

    def _write_question(self, prompt: Prompt) -> None:
        lines = list(question_lines(prompt))
        is_from_child = "." in prompt["thread_id"]
        if is_from_child:
            lines.insert(0, dim_line(f"Thread {prompt['thread_id']} asks:"))
        self._scrollback.add(prompt_topic(prompt), lines)
        self._write_count_at_question = self._scrollback.write_count
