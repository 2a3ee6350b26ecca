"""A session's prompts as lines, and the answers that people type to them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from infinity_daemon.client.types import Prompt, Selection, Session
from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.terminal import Line, Span, dim_line, split_lines

REASON_HINT = 'To say why not, type "deny: REASON".'


class Answer(NamedTuple):
    selected: Selection
    reason: str | None = None
    """Why a call is denied."""


def question_lines(prompt: Prompt) -> Iterator[Line]:
    """Yield a prompt's text and link. They are never clipped: a person must see all that they approve."""
    first_line, *other_lines = split_lines(prompt["text"])
    yield [("? ", "yellow"), (first_line, "bold")]
    for line in other_lines:
        yield [("│ ", "yellow"), line]
    if prompt["url"]:
        yield ["  Open ", (prompt["url"], "cyan")]


def prompt_lines(prompt: Prompt) -> Iterator[Line]:
    """Yield a prompt's question, and its numbered choices."""
    yield from question_lines(prompt)
    for index, choice in enumerate(prompt["choices"]):
        line: list[str | Span] = [(f"  {index + 1}. ", "yellow"), choice]
        if index == prompt["default"]:
            line.append((" (default)", "dim"))
        yield line


def open_prompt_lines(session: Session) -> Iterator[Line]:
    """Yield each of a session's open prompts, with the command that answers it."""
    for prompt in session["prompts"]:
        yield from prompt_lines(prompt)
        if not takes_answer(prompt):
            continue
        placeholder = "TEXT" if prompt["kind"] == "input" else "NUMBER"
        command = f"infinity answer {session['id']} {placeholder}"
        if len(session["prompts"]) > 1:
            command += f" --prompt {prompt['id']}"
        yield dim_line(f"Answer with `{command}`.")


def takes_answer(prompt: Prompt) -> bool:
    """Return whether a prompt is answered by typing. A sign-in ends by itself, once its link has been used."""
    return prompt["kind"] != "oauth"


def denies(prompt: Prompt, selected: Selection) -> bool:
    return prompt["kind"] == "approval" and selected in (None, len(prompt["choices"]) - 1)


def parse_answer(prompt: Prompt, typed: str) -> Answer:
    """Return the answer that someone means by what they typed. A denial may go on with a colon and a reason."""
    with_reason = re.fullmatch(r"\s*(\w+)\s*:(.*)", typed, re.DOTALL)
    if with_reason and prompt["kind"] == "approval":
        selected = _parse_choice(prompt, with_reason[1])
        if not denies(prompt, selected):
            raise BadInput(f"Only a denial takes a reason. {REASON_HINT}")
        return Answer(selected, with_reason[2].strip() or None)
    return Answer(_parse_choice(prompt, typed))


def _parse_choice(prompt: Prompt, typed: str) -> Selection:
    """Raises BadInput if the text names no single choice.

    A choice is named by its number from 1, by its text, or by the start of that. Nothing stands for the default.
    """
    if prompt["kind"] == "input":
        return typed
    wanted = typed.strip().casefold()
    if not wanted:
        return None
    names = [choice.casefold() for choice in prompt["choices"]]
    numbers = [str(index + 1) for index in range(len(names))]
    if wanted in numbers:
        return numbers.index(wanted)
    if wanted in names:
        return names.index(wanted)
    matching_indexes = [index for index, name in enumerate(names) if name.startswith(wanted)]
    if len(matching_indexes) != 1:
        raise BadInput(f"'{typed.strip()}' does not name one choice. Give a number from 1 to {len(names)}.")
    return matching_indexes[0]


def describe_answer(prompt: Prompt, answer: Answer) -> str:
    """Return the text of an answer, or of the choice that it stands for."""
    selected = answer.selected
    if isinstance(selected, str):
        return selected
    if selected is None:
        selected = prompt["default"]
    return ": ".join(filter(None, [prompt["choices"][selected], answer.reason]))
