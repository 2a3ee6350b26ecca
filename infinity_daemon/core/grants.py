"""Grants: what the user has allowed beyond one call, for a session, for a job or always.

A grant goes to the thread that keeps it, which is the root or the job's. From there it goes down to all that it holds
for, and settles their open approvals.
"""

from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import Grant, Scope
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.thread import OpenCall, Thread


def announce(d: Decision, call: OpenCall, scope: Scope) -> Grant:
    """Send what a call's approval has offered to the thread that is to keep it, and return that."""
    offer = call.state.offer or r.Offer()
    grant = Grant(grant=None if offer.rules else call.state.grant, rules=offer.rules, scope=scope)
    if scope == "job" and offer.job_thread:
        d.send(offer.job_thread, grant.model_copy(update={"job": offer.job}))
    else:
        d.send(session_of(d.thread.id), grant)
    return grant


def covers(grant: Grant, state: r.CallState) -> bool:
    """Return whether a grant has all that an approval offers. Only rules that allow their call are ever offered."""
    if state.grant is not None and state.grant == grant.grant:
        return True
    return bool(state.offer and state.offer.rules and set(state.offer.rules) <= set(grant.rules))


def is_granted(thread: Thread, state: r.CallState) -> bool:
    """Return whether a grant for the session has reached the thread while it was planning this call."""
    return state.grant in thread.grants or covers(Grant(rules=tuple(thread.granted_rules)), state)


def take_grant(d: Decision, grant: Grant) -> None:
    thread = d.thread
    if thread.is_closed:
        return
    children = [child for child in thread.children.values() if not child.cancelled]
    if grant.job is not None:
        job = thread.jobs.get(grant.job)
        if job is None:
            return
        _keep_for_job(d, job, grant)
        for child in children:
            if child.call == job.call:
                d.send(child.id, grant.model_copy(update={"job": None, "rules": job.granted_rules}))
        return
    if grant.scope == "session":
        _keep_for_session(d, grant)
        grant = grant.model_copy(update={"rules": tuple(thread.granted_rules)})
    for call in thread.calls_at("approval"):
        if covers(grant, call.state):
            # It is judged anew: the user has not looked at it, and rules and files may have changed since it asked.
            d.record(r.CallState(call=call.id, stage="deferred", node=call.state.node, unplanned=True))
    for child in children:
        d.send(child.id, grant)


def _keep_for_session(d: Decision, grant: Grant) -> None:
    exact = None if grant.grant in d.thread.grants else grant.grant
    rules = tuple(rule for rule in grant.rules if rule not in d.thread.granted_rules)
    if exact or rules:
        d.record(r.Granted(grant=exact, rules=rules))


def _keep_for_job(d: Decision, job: Job, grant: Grant) -> None:
    exact = tuple(dict.fromkeys(filter(None, [*job.grants, grant.grant])))
    rules = tuple(dict.fromkeys([*job.granted_rules, *grant.rules]))
    if (exact, rules) != (job.grants, job.granted_rules):
        d.record(r.JobChanged(call=job.call, grants=exact, granted_rules=rules))


def revoke_from(d: Decision, job: Job) -> None:
    if job.grants or job.granted_rules:
        d.record(r.JobChanged(call=job.call, grants=(), granted_rules=()))
