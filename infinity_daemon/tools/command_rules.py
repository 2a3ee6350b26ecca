"""`allows_command`: whether rules allow a shell line. Each part of the line needs a rule, and they may be several.

A rule's pattern is read as a shell line too, and the two are compared word by word, however each is quoted.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from infinity_daemon.tools import shell_words as marks
from infinity_daemon.tools.base import Approval, Span
from infinity_daemon.tools.programs import CHANGE_THE_SHELL, INTERPRETERS, READ_CODE, program_name
from infinity_daemon.tools.shell import Command, plain_commands
from infinity_daemon.tools.stars import Pattern

MAX_PARTS = 50

_BREAK = "\x00"
"""Stands between the words of a command."""
_REDIRECTS = "\x08"
"""Stands on both sides of a redirection's operator."""
_GLOBS = marks.STAR + marks.QUESTION_MARK + marks.BRACKET
_NEVER_STARRED = marks.VARIABLE + marks.QUOTED_VARIABLE + marks.ASSIGNS + _REDIRECTS
_CODE_CHARACTERS = r";&|<>`$(){}\\\n"
_NOT_UPWARDS = rf"(?!(?<=/)\.[.?*{_GLOBS}])"
"""A look-ahead that refuses `..`, and the globs that match it."""


class CommandRule(NamedTuple):
    text: str
    is_exact: bool = False
    """True if a star in it is the shell's own, and stands for nothing else."""


class _Part(NamedTuple):
    """What a rule says of one simple command."""

    joiner: str
    pattern: Pattern
    holds_anywhere: bool
    """True if it names no file, as `pytest *` does not, and so means the same after a `cd`."""


def allows_command(rules: Sequence[CommandRule], approval: Approval) -> bool:
    text = approval.subject or ""
    commands = plain_commands(text)
    if not commands or len(commands) > MAX_PARTS:
        return any(rule.text.strip(" \n") == text.strip(" \n") for rule in rules) and _accepts(approval, [])
    if len(commands) > 1 and _stays_in_folder(commands[0], approval) and _all_covered(rules, commands[1:], approval):
        return True
    return _all_covered(rules, commands, approval)


def _all_covered(rules: Sequence[CommandRule], commands: Sequence[Command], approval: Approval) -> bool:
    starts = {0}
    for start in range(len(commands)):
        if start not in starts:
            continue
        for rule in rules:
            parts = _parts_of(rule)
            end = start + len(parts)
            if end not in starts and _covers(parts, commands, start, approval):
                starts.add(end)
    return len(commands) in starts


def _accepts(approval: Approval, stars: list[Span]) -> bool:
    return approval.accepts_stars is None or approval.accepts_stars(stars)


def _stays_in_folder(command: Command, approval: Approval) -> bool:
    """Return whether a command only changes to the folder in which the line starts anyway."""
    codes = [word.code for word in command.words]
    return not command.redirections and codes in (["cd", "."], ["cd", approval.folder])


def _covers(parts: Sequence[_Part], commands: Sequence[Command], start: int, approval: Approval) -> bool:
    """Return whether one rule allows as many commands as it has parts, from `start` on."""
    covered = commands[start : start + len(parts)]
    if len(covered) < len(parts) or not _may_follow(parts, covered[0], commands[:start]):
        return False
    if [part.joiner for part in parts[1:]] != [command.joiner for command in covered[1:]]:
        return False
    stars: list[Span] = []
    for part, command in zip(parts, covered, strict=True):
        code, places = _code_of(command)
        found = part.pattern.match(code)
        if found is None:
            return False
        stars += [_span_in_line(span, places) for span in found]
    if start + len(parts) < len(commands):  # The rest is for other rules, which must still mean what they say.
        if any(map(_changes_the_shell, covered)):
            return False
        # They were written for the session's folder. So where a `cd` leads is judged as if a star stood for it.
        targets = [command.words[1] for command in covered if _is_cd(command)]
        stars = sorted([*stars, *(Span(target.start, target.end) for target in targets)])
    return _accepts(approval, stars)


def _may_follow(parts: Sequence[_Part], command: Command, earlier: Sequence[Command]) -> bool:
    """Return whether a rule means the same after the earlier commands as it does alone."""
    if not earlier:
        return True
    if len(parts) > 1 and command.joiner not in ("&&", ";"):
        return False  # In `a || cd b && c`, the `cd` may be skipped.
    if command.joiner in ("|", "|&") and program_name("".join(command.arguments[:1])) in INTERPRETERS:
        return False
    return not any(map(_is_cd, earlier)) or all(part.holds_anywhere for part in parts)


def _is_cd(command: Command) -> bool:
    return command.arguments[:1] == ["cd"]


def _changes_the_shell(command: Command) -> bool:
    """Return whether a command may change what later ones do, other than by a `cd` to a folder that it names."""
    arguments = command.arguments
    if _is_cd(command):
        return len(command.words) != 2 or bool(re.search(rf"^-|^$|[{_GLOBS}]", command.words[1].code))
    if arguments[:1] == ["printf"]:
        return len(arguments) > 1 and arguments[1].startswith("-")  # With -v, it sets a variable.
    return not arguments or arguments[0] in CHANGE_THE_SHELL


def _code_of(command: Command) -> tuple[str, list[int]]:
    """Return a command as one text, and the index in the line of each character of that, and of its end."""
    pieces = [("", word) for word in command.words]
    pieces += [(_REDIRECTS + operator + _REDIRECTS, target) for operator, target in command.redirections]
    places: list[int] = []
    for before, word in pieces:
        places += [word.start] * len(before) + [*word.places, word.end]
    return _BREAK.join(before + word.code for before, word in pieces), places


def _span_in_line(span: Span, places: list[int]) -> Span:
    start = places[span.start]
    return Span(start, places[span.end - 1] + 1 if span.end > span.start else start)


# Reading a rule


@lru_cache(1024)
def _parts_of(rule: CommandRule) -> tuple[_Part, ...]:
    """Return the parts of a rule. One that is not plain has none, and allows only its own text."""
    return tuple(_part_of(rule, command) for command in plain_commands(rule.text))


def _part_of(rule: CommandRule, command: Command) -> _Part:
    code, places = _code_of(command)
    refused = _NEVER_STARRED + (_CODE_CHARACTERS if _reads_code(command) else "")
    literals = []
    stars = []
    end = 0
    for star in () if rule.is_exact else _stars_in(code, places, rule.text):
        before = code[: star.start()]
        is_quoted = star[0].startswith("*")
        is_whole_word = before.endswith(_BREAK) and code[star.end() : star.end() + 1] in ("", _BREAK)
        if is_whole_word and not is_quoted:  # It may also stand for no word at all.
            literals.append(code[end : star.start() - 1])
            stars.append(_further_words(refused))
        else:
            literals.append(code[end : star.start()])
            stars.append(_expression_for_star(before, refused, is_quoted=is_quoted))
        end = star.end()
    literals.append(code[end:])
    holds_anywhere = len(stars) == 1 and not literals[1] and "/" not in code
    return _Part(command.joiner, Pattern(literals, stars), holds_anywhere)


def _stars_in(code: str, places: list[int], text: str) -> Iterator[re.Match[str]]:
    for star in re.finditer(rf"[*{marks.STAR}]+", code):
        is_escaped = text[: places[star.start()]].endswith("\\")
        if not is_escaped:
            yield star


def _reads_code(command: Command) -> bool:
    """Return whether some program that the command names would read its arguments as code."""
    names = [program_name(argument.rstrip("*")) for argument in command.arguments] or [""]
    if names[:3] in (["python", "-m", "pytest"], ["python", "-m", "unittest"]):
        return False
    may_be_any_program = not names[0] or "*" in names[0]
    names_interpreter = any(name in INTERPRETERS and name != "." for name in names)  # As in `docker exec a sh -c *`.
    return may_be_any_program or names_interpreter or names[0] in READ_CODE | CHANGE_THE_SHELL


def _further_words(refused: str) -> str:
    return f"(?:{_BREAK}[^{refused}]*?)??"


def _expression_for_star(before: str, refused: str, *, is_quoted: bool) -> str:
    """Return what a star may stand for after this much of a command's pattern."""
    *earlier_words, word = before.split(_BREAK)
    if word.endswith("/"):
        return f"(?:{_NOT_UPWARDS}[^{refused}{_BREAK}{marks.BRACKET}])*?"
    if is_quoted or word.endswith("=") or marks.ASSIGNS in word or _REDIRECTS in word:
        return f"[^{refused}{_BREAK}]*?"
    is_program = all(marks.ASSIGNS in earlier for earlier in earlier_words)
    is_option_value_or_path = word.startswith("-") or "=" in word or "/" in word
    is_plainly_unfinished = word.endswith(("-", "_", ".", ":"))  # As in `npm run test:*`.
    if word and (is_program or not (is_option_value_or_path or is_plainly_unfinished)):
        return _further_words(refused)  # `git diff*` does not mean `git difftool`, nor `make*` `makepkg`.
    return f"[^{refused}]*?"
