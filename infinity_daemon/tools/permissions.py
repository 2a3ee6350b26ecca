"""`Permissions`: the rules that spare a call its approval, such as `github__*` and `run_command(git status*)`."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from infinity_daemon.errors import BadInput
from infinity_daemon.tools.base import Approval, Span

_RULE = re.compile(r"(?P<tool>[^()]+?)\s*(?:\((?P<subject>.+)\))?", re.DOTALL)
_SITE = re.compile(r"^(?:[^/]*://)?[^/]*")

# In a command, a star stands for further arguments only. These characters could run, chain, substitute or redirect
# something else, so no star matches them.
_SHELL_SPECIAL = r";&|<>`$(){}\\\x00-\x08\x0a-\x1f"
# A star opens no quote that it does not close and starts no comment, so the rest of the pattern keeps its meaning.
_ARGUMENT_PIECE = "|".join(
    [
        rf"""[^{_SHELL_SPECIAL}'"#]""",
        r"(?<=\w)#",
        rf"'[^{_SHELL_SPECIAL}']*+'",
        rf'"[^{_SHELL_SPECIAL}"]*+"',
    ]
)
_NOT_UPWARDS = r"(?!\.[.?*])"
"""A look-ahead that refuses `..`, and the globs that match it."""

# What a star may stand for, by where it stands. Each matches as little as it can.
_ANY_TEXT = ".*?"
_ANY_ARGUMENTS = rf"(?:{_ARGUMENT_PIECE})*?"
_FURTHER_ARGUMENTS = rf"(?:[ \t]{_ANY_ARGUMENTS})??"
_REST_OF_VALUE = rf"(?:(?![ \t])(?:{_ARGUMENT_PIECE}))*?"
_REST_OF_PATH = rf"""(?:{_NOT_UPWARDS}[^{_SHELL_SPECIAL}'" \t\[])*?"""

_ENDS_IN_PROGRAM_NAME = re.compile(r"(^|[;&|]\s*)(\w+=\S*\s+)*[^\s;&|]+$")
_WITH_QUOTES_CLOSED = re.compile(r"""(?:[^'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*+")*+""", re.DOTALL)


@dataclass(frozen=True, slots=True)
class _Rule:
    tool_pattern: str
    subject_pattern: str | None
    """None allows every call of the tool."""


class Permissions:
    """A list of rules. Raises BadInput for one that is malformed."""

    def __init__(self, allow: Iterable[str] = (), deny: Iterable[str] = ()) -> None:
        self._allow = [_parse_rule(text) for text in allow]
        self._deny = [_parse_rule(text) for text in deny]

    def extended(self, allow: Iterable[str], deny: Iterable[str]) -> "Permissions":
        """Return these rules and some more."""
        more = Permissions(allow, deny)
        more._allow += self._allow
        more._deny += self._deny
        return more

    @property
    def has_denials(self) -> bool:
        return bool(self._deny)

    @property
    def tool_patterns(self) -> list[str]:
        return [rule.tool_pattern for rule in (*self._allow, *self._deny)]

    def allows(self, names: Iterable[str], approval: Approval) -> bool:
        """Return whether a rule allows this call. `names` are the tool's own name and its alias."""
        rules = _rules_for(self._allow, names)
        return any(rule.subject_pattern is None or _covers(rule.subject_pattern, approval) for rule in rules)

    def denies(self, names: Iterable[str], subjects: Sequence[str]) -> bool:
        """Return whether a rule forbids a call with these subjects. Here a star stands for any text at all."""
        for rule in _rules_for(self._deny, names):
            pattern = rule.subject_pattern
            if pattern is None or any(_match(os.path.expanduser(pattern), text) is not None for text in subjects):
                return True
        return False


def matches_name(pattern: str, tool_name: str) -> bool:
    return _match(pattern, tool_name) is not None


def _rules_for(rules: list[_Rule], names: Iterable[str]) -> list[_Rule]:
    names = list(names)
    return [rule for rule in rules if any(matches_name(rule.tool_pattern, name) for name in names)]


def _parse_rule(text: str) -> _Rule:
    found = _RULE.fullmatch(text.strip())
    if found is None:
        raise BadInput(f"{text!r} is not a rule. Write a tool's name, or a name and a pattern: run_command(git log*)")
    subject = found["subject"]
    if subject and found["tool"] == "fetch_url":  # An address is matched with its scheme and host in lower case.
        subject = _SITE.sub(lambda site: site[0].lower(), subject)
    return _Rule(found["tool"], subject)


def _covers(pattern: str, approval: Approval) -> bool:
    if approval.subject is None:
        return False
    match_subject = _match_command if approval.is_command else _match_path
    stars = match_subject(pattern, approval.subject)
    if stars is None:
        return False
    return approval.accepts_stars is None or approval.accepts_stars(stars)


def _match_path(pattern: str, path: str) -> list[Span] | None:
    if pattern.startswith("~/") and path.startswith("/"):
        home = os.path.realpath(os.path.expanduser("~"))
        pattern = home.rstrip("/") + pattern.removeprefix("~")
    if "*" in pattern and ".." in path.split("/"):
        return None
    if pattern == f"{path}/*":
        return []  # A rule for what is in a folder also covers the folder.
    return _match(pattern, path)


def _match_command(pattern: str, command: str) -> list[Span] | None:
    stars = _match(pattern, command.strip(" \n"), _star_in_command)
    if stars is None:
        return None
    indent = len(command) - len(command.lstrip(" \n"))
    return [Span(star.start + indent, star.end + indent) for star in stars]


def _star_in_command(before: str) -> str:
    """Return the expression for a star that follows this much of a command's pattern."""
    quote = open_quote(before)
    if quote == "\\":
        return r"\*"
    if quote and before.endswith("/"):
        return f"(?:{_NOT_UPWARDS}[^{_SHELL_SPECIAL}{quote}])*?"
    if quote:
        return f"[^{_SHELL_SPECIAL}{quote}]*?"
    if before.endswith("/"):
        return _REST_OF_PATH
    if before.endswith("="):
        return _REST_OF_VALUE
    if _ends_in_name(before):
        return _FURTHER_ARGUMENTS  # `git diff*` does not mean `git difftool`, nor `make*` `makepkg`.
    return _ANY_ARGUMENTS


def _ends_in_name(before: str) -> bool:
    """Return whether the text ends in a word that may be the name of a program or a subcommand."""
    if _ENDS_IN_PROGRAM_NAME.search(before):
        return True
    word = re.split(r"[\s;&|]", before)[-1]
    is_option_value_or_path = word.startswith("-") or "=" in word or "/" in word
    is_plainly_unfinished = word.endswith(("-", "_", ".", ":"))  # As in `npm run test:*`.
    return bool(word) and not is_option_value_or_path and not is_plainly_unfinished


def open_quote(line: str) -> str:
    """Return the quote that is open at the end of a shell line, or a backslash if the next character is escaped."""
    closed_part = _WITH_QUOTES_CLOSED.match(line)
    assert closed_part  # The expression also matches nothing at all.
    rest = line[closed_part.end() :]
    if rest.startswith("'"):
        return "'"  # A backslash means nothing in single quotes.
    trailing_backslashes = len(rest) - len(rest.rstrip("\\"))
    if trailing_backslashes % 2 == 1:
        return "\\"
    return rest[:1]


def _match(pattern: str, text: str, star_after: Callable[[str], str] = lambda _: _ANY_TEXT) -> list[Span] | None:
    """Return the stretches of the text that the pattern's stars stand for, or None if it does not match."""
    before, *literals = re.split(r"\*+", pattern)
    expression = re.escape(before)
    for number, literal in enumerate(literals, 1):
        part = f"({star_after(before)}){re.escape(literal)}"
        if number < len(literals):
            # An atomic group takes a middle part where it first fits, so the time stays linear.
            part = f"(?>{part})"
        expression += part
        before += f"*{literal}"
    found = re.fullmatch(expression, text, re.DOTALL)
    if found is None:
        return None
    return [Span(*found.span(number)) for number in range(1, len(literals) + 1)]
