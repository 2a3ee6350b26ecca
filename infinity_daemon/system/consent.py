"""`Consent`: all that lets one thread's calls run unasked, which is its rules and what the user has granted since."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Self

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import Question, Scope
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.records import Offer
from infinity_daemon.core.values import clean, clip
from infinity_daemon.system.engine import Engine
from infinity_daemon.tools.base import Approval, Arguments
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.permissions import Permissions
from infinity_daemon.tools.prefixes import prefixes_of

MAX_OFFERED_RULES = 5
TOPIC = "permissions"
CHARACTERS_PER_LIST = 1_000
CHARACTERS_PER_LIST_IN_RUN = 350
"""A job pays for them anew in each run."""
LONGEST_SHOWN_RULE = 200


class Consent(NamedTuple):
    permissions: Permissions
    """The thread's rules, with those that were granted."""
    grants: list[str]
    """The exact subjects that were granted, each written `name(subject)`, and the names of whole tools."""
    job: tuple[str, Job] | None
    """The nearest job that the thread works for, with the id of the thread that has it."""
    can_keep_rules: bool

    @classmethod
    async def of(cls, engine: Engine, thread_id: str, config: ThreadConfig) -> Self:
        root = await engine.threads.state(session_of(thread_id))
        jobs = await engine.threads.jobs_above(thread_id) if config.jobs else []
        grants = [*root.grants, *(grant for _, job in jobs for grant in job.grants)]
        rules = [*root.granted_rules, *(rule for _, job in jobs for rule in job.granted_rules)]
        permissions = config.permissions.extended(rules) if rules else config.permissions
        return cls(permissions, grants, jobs[-1] if jobs else None, config.keep_rules is not None)

    def allows(self, names: Sequence[str], approval: Approval, more_rules: Sequence[str] = ()) -> bool:
        """Return whether a call needs no question. `names` end with the one that the model uses. This may block."""
        if exact_grant(names[-1], approval) in self.grants:
            return True
        return self.permissions.extended(more_rules).with_commands(self.grants).allows(names, approval)

    def offer(self, names: Sequence[str], approval: Approval) -> Offer:
        """Return what the user can allow beyond this one call. This may block."""
        rules = self._rules_that_would_allow(names, approval)
        scopes: list[Scope] = ["session"]
        if self.job:
            scopes.append("job")
        if rules and self.can_keep_rules:
            scopes.append("always")
        job_thread, job_call = (self.job[0], self.job[1].call) if self.job else (None, None)
        return Offer(rules=tuple(rules), scopes=tuple(scopes), job_thread=job_thread, job=job_call)

    def _rules_that_would_allow(self, names: Sequence[str], approval: Approval) -> list[str]:
        if not approval.is_command or approval.subject is None:
            return []
        rules = [f"{names[-1]}({prefix})" for prefix in prefixes_of(approval.subject)]
        if not rules or len(rules) > 2 * MAX_OFFERED_RULES or not self.allows(names, approval, rules):
            return []
        for rule in list(rules):
            others = [other for other in rules if other != rule]
            if others and self.allows(names, approval, others):
                rules = others
        return rules if len(rules) <= MAX_OFFERED_RULES else []

    def topic(self, tool_names: Sequence[str]) -> str:
        """Return what the model is told of the rules for its tools. With none, that is nothing."""
        allowed = self.permissions.allowing(tool_names)
        forbidden = self.permissions.denying(tool_names)
        room = CHARACTERS_PER_LIST_IN_RUN if self.job else CHARACTERS_PER_LIST
        lines = []
        if allowed:
            lines.append(f"These calls need no approval: {_listed(allowed, room)}")
        if any(rule.startswith("run_command(") for rule in allowed):
            lines.append("Each part of a command must match. $(), loops and redirects to files ask.")
        if forbidden:
            lines.append(f"These are forbidden: {_listed(forbidden, room)}")
        return "\n".join(lines)


async def with_rules_topic(engine: Engine, thread_id: str, config: ThreadConfig) -> ThreadConfig:
    """Return the configuration with the topic that tells the model what it may do unasked, and what it may not."""
    consent = await Consent.of(engine, thread_id, config)
    if consent.permissions.is_empty:
        return config.with_topic(TOPIC, "")  # It may have been told of rules that have gone since.
    names = [tool.name for tool in (*engine.dependencies.builtins, *config.tools)]
    return config.with_topic(TOPIC, consent.topic(names))


def _listed(rules: list[str], room: int) -> str:
    shown: list[str] = []
    for rule in rules:
        text = clip(rule, LONGEST_SHOWN_RULE)
        room -= len(text) + 2
        if room < 0:
            return f"{', '.join(shown)}, and {len(rules) - len(shown):,} more"
        shown.append(text)
    return ", ".join(shown)


def exact_grant(name: str, approval: Approval) -> str:
    return name if approval.subject is None else clean(f"{name}({approval.scope or approval.subject})")


def approval_question(tool_name: str, arguments: Arguments, approval: Approval, grant: str, offer: Offer) -> Question:
    """Return the question, which shows exactly what will run."""
    # The tool's reason says what it means to leave the sandbox.
    values = [value for name, value in arguments.items() if name != "outside_sandbox"]
    if approval.is_command and values == [approval.subject]:
        shown = f"this command:\n{approval.subject}"
    else:
        shown = f"{tool_name} with {json.dumps(arguments, ensure_ascii=False, indent=2)}"
    offered = " and ".join(offer.rules) or clip(grant, 80)
    if not offer.rules and approval.is_command and "*" in grant:
        offered = f"exactly {offered}"  # It must not look like a rule.
    labels = {
        "session": f"Allow {offered} for this session",
        "job": f"Allow {offered} for this job",
        "always": f"Always allow {offered} in this folder",
    }
    choices = ("Allow once", *(labels[scope] for scope in offer.scopes), "Deny")
    text = f"Run {shown}\n{approval.reason}".strip()
    return Question(kind="approval", text=text, choices=choices, default=len(choices) - 1)
