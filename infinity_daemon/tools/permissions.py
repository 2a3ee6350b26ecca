"""`Permissions`: the rules that allow or forbid calls, such as `github__*` and `run_command(git status*)`."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from infinity_daemon.errors import BadInput
from infinity_daemon.tools.base import Approval, Span
from infinity_daemon.tools.command_rules import CommandRule, allows_command
from infinity_daemon.tools.command_spellings import without_quotes
from infinity_daemon.tools.stars import text_pattern

_RULE = re.compile(r"(?P<tool>[^()]+?)\s*(?:\((?P<subject>.+)\))?", re.DOTALL)
_SITE = re.compile(r"^(?:[^/]*://)?[^/]*")


@dataclass(frozen=True, slots=True)
class _Rule:
    tool_pattern: str
    subject_pattern: str | None
    """None allows every call of the tool."""
    is_exact: bool = False
    """True if a star in the subject is a mere character."""

    def __str__(self) -> str:
        return self.tool_pattern if self.subject_pattern is None else f"{self.tool_pattern}({self.subject_pattern})"


class Permissions:
    """A list of rules. Raises BadInput for one that is malformed."""

    def __init__(self, allow: Iterable[str] = (), deny: Iterable[str] = ()) -> None:
        self._allow = [_parse_rule(text) for text in allow]
        self._deny = [_parse_rule(text) for text in deny]

    def extended(self, allow: Iterable[str] = (), deny: Iterable[str] = ()) -> "Permissions":
        """Return these rules and some more."""
        more = Permissions(allow, deny)
        more._allow += self._allow
        more._deny += self._deny
        return more

    def with_commands(self, grants: Iterable[str]) -> "Permissions":
        """Return these rules, and some that each allow one exact command. Those are written `name(command)`."""
        more = self.extended()
        for grant in grants:
            name, _, command = grant.removesuffix(")").partition("(")
            if command:
                more._allow.append(_Rule(name, command, is_exact=True))
        return more

    def allowing(self, names: Sequence[str]) -> list[str]:
        """Return the rules that allow calls of any of these tools, as they are written."""
        return _texts_of(self._allow, names)

    def denying(self, names: Sequence[str]) -> list[str]:
        return _texts_of(self._deny, names)

    @property
    def is_empty(self) -> bool:
        return not self._allow and not self._deny

    @property
    def has_denials(self) -> bool:
        return bool(self._deny)

    @property
    def tool_patterns(self) -> list[str]:
        return [rule.tool_pattern for rule in (*self._allow, *self._deny)]

    def allows(self, names: Iterable[str], approval: Approval) -> bool:
        """Return whether a rule allows this call. `names` are the tool's own name and its alias."""
        rules = _rules_for(self._allow, names)
        if any(rule.subject_pattern is None for rule in rules):
            return True
        patterns = [CommandRule(rule.subject_pattern, rule.is_exact) for rule in rules if rule.subject_pattern]
        if approval.subject is None or not patterns:
            return False
        if approval.is_command:
            return allows_command(patterns, approval)
        return any(_covers(pattern.text, approval) for pattern in patterns if not pattern.is_exact)

    def denies(self, names: Iterable[str], subjects: Sequence[str]) -> bool:
        """Return whether a rule forbids a call with these subjects. Here a star stands for any text at all."""
        for rule in _rules_for(self._deny, names):
            if rule.subject_pattern is None:
                return True
            for spelling in {os.path.expanduser(rule.subject_pattern), without_quotes(rule.subject_pattern)}:
                if any(text_pattern(spelling).match(text) is not None for text in subjects):
                    return True
        return False


def matches_name(pattern: str, tool_name: str) -> bool:
    return text_pattern(pattern).match(tool_name) is not None


def _rules_for(rules: list[_Rule], names: Iterable[str]) -> list[_Rule]:
    names = list(names)
    return [rule for rule in rules if any(matches_name(rule.tool_pattern, name) for name in names)]


def _texts_of(rules: list[_Rule], names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(str, _rules_for(rules, names))))


def _parse_rule(text: str) -> _Rule:
    found = _RULE.fullmatch(text.strip())
    if found is None:
        raise BadInput(f"{text!r} is not a rule. Write a tool's name, or a name and a pattern: run_command(git log*)")
    subject = found["subject"]
    if subject and found["tool"] == "fetch_url":  # An address is matched with its scheme and host in lower case.
        subject = _SITE.sub(lambda site: site[0].lower(), subject)
    return _Rule(found["tool"], subject)


def _covers(pattern: str, approval: Approval) -> bool:
    stars = _match_path(pattern, approval.subject or "")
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
    return text_pattern(pattern).match(path)
