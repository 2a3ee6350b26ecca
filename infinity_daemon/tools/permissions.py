"""Which calls need no approval: rules such as `github__*` and `run_command(git status*)`."""

import os
import re
from collections.abc import Callable, Iterable

from infinity_daemon.errors import BadInput
from infinity_daemon.tools.base import Approval

# In a command, `*` stands for further arguments only. These could run, chain, substitute or redirect something else.
_SPECIAL = r";&|<>`$(){}\\\x00-\x08\x0a-\x1f"
# A star opens no quote that it does not close and starts no comment, so the rest of the pattern keeps its meaning.
_PIECE = rf"""(?:[^{_SPECIAL}'"#]|(?<=\w)#|'[^{_SPECIAL}']*+'|"[^{_SPECIAL}"]*+")"""
_CLOSED = re.compile(r"""(?:[^'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*+")*+""", re.DOTALL)


class Permissions:
    def __init__(self, allow: Iterable[str] = ()) -> None:
        self._rules = [_parse(rule) for rule in allow]

    def allows(self, names: Iterable[str], approval: Approval) -> bool:
        """`names` are the tool's own name and its alias."""
        return any(
            _matches(tool, name) and (subject is None or _covers(subject, approval))
            for name in names
            for tool, subject in self._rules
        )


def _parse(rule: str) -> tuple[str, str | None]:
    if (found := re.fullmatch(r"([^()]+?)\s*(?:\((.+)\))?", rule.strip(), re.DOTALL)) is None:
        raise BadInput(f"{rule!r} is not a rule. Write a tool's name, or a name and a pattern: run_command(git log*)")
    return found[1], found[2]


def _covers(pattern: str, approval: Approval) -> bool:
    if (subject := approval.subject) is None:
        return False
    if approval.is_command:
        return _matches(pattern, subject.strip(" \n"), _star_in_command)
    if pattern.startswith("~/") and subject.startswith("/"):
        pattern = os.path.realpath(os.path.expanduser("~")).rstrip("/") + pattern[1:]
    if "/../" in f"/{subject}/" and "*" in pattern:
        return False
    return _matches(pattern, subject) or pattern == f"{subject}/*"


def _star_in_command(before: str) -> str:
    """What a star may stand for after this much of a command's pattern."""
    if (quote := open_quote(before)) == "\\":
        return r"\*{1}"
    if before.endswith("/"):  # The rest of one path, which cannot climb out by `..` or by a glob that matches it.
        return rf"(?:(?!\.[.?*])[^{_SPECIAL}{quote}])*" if quote else rf"""(?:(?!\.[.?*])[^{_SPECIAL}'" \t\[])*"""
    if quote:
        return f"[^{_SPECIAL}{quote}]*"
    if before.endswith("="):
        return rf"(?:(?![ \t]){_PIECE})*"
    if re.search(r"(^|[;&|]\s*)(\w+=\S*\s+)*[^\s;&|]+$", before):
        # It ends the program's name. `make=1 rm x` and `make/../rm x` both start with `make`, and both run rm.
        return rf"(?=[\w.+-]*(?:[ \t]|\Z)){_PIECE}*"
    return f"{_PIECE}*"


def open_quote(line: str) -> str:
    """The quote that is open at the end of a shell line, if any, or a backslash if the next character is escaped."""
    rest = line[_CLOSED.match(line).end() :]  # type: ignore[union-attr]
    escapes = not rest.startswith("'") and (len(rest) - len(rest.rstrip("\\"))) % 2
    return "\\" if escapes else rest[:1]


def _matches(pattern: str, text: str, star_after: Callable[[str], str] = lambda _: ".*") -> bool:
    before, *parts = pattern.split("*")
    expression = re.escape(before)
    for number, part in enumerate(parts, 1):
        star, literal = star_after(before), re.escape(part)
        # Atomic groups take each middle part where it first fits, so the time stays linear.
        expression += star + literal if number == len(parts) else f"(?>{star}?{literal})"
        before += f"*{part}"
    return re.fullmatch(expression, text, re.DOTALL) is not None
