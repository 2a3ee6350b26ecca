"""Which calls need no approval: rules such as `github__*` and `run_command(git status*)`."""

import re
from collections.abc import Iterable

from infinity_daemon.errors import BadInput
from infinity_daemon.tools.base import Approval

# In a command, `*` stands for further arguments only. These could run, chain, substitute or redirect something else.
_MORE_ARGUMENTS = r"[^;&|<>`$(){}\\\x00-\x08\x0a-\x1f]*"


class Permissions:
    def __init__(self, allow: Iterable[str] = ()) -> None:
        self._rules = [_parse(rule) for rule in allow]

    def allows(self, names: Iterable[str], approval: Approval) -> bool:
        """`names` are the tool's own name and its alias."""
        return any(
            _matches(tool, name, ".*") and (subject is None or _covers(subject, approval))
            for name in names
            for tool, subject in self._rules
        )


def _parse(rule: str) -> tuple[str, str | None]:
    if (found := re.fullmatch(r"([^()]+?)\s*(?:\((.+)\))?", rule.strip(), re.DOTALL)) is None:
        raise BadInput(f"{rule!r} is not a rule. Write a tool's name, or a name and a pattern: run_command(git log*)")
    return found[1], found[2]


def _covers(pattern: str, approval: Approval) -> bool:
    if approval.subject is None:
        return False
    return _matches(pattern, approval.subject.strip(" \n"), _MORE_ARGUMENTS if approval.is_command else ".*")


def _matches(pattern: str, text: str, star: str) -> bool:
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups take each middle part where it first fits, so the time stays linear.
    middle = "".join(f"(?>{star}?{part})" for part in rest[:-1])
    return re.fullmatch(first + middle + (star + rest[-1] if rest else ""), text, re.DOTALL) is not None
