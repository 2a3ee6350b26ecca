"""The events of subscriptions: where each waits, when it gets a thread, and what becomes of one that fails."""

from infinity_daemon.core import children, runs
from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.incidents import set_trouble
from infinity_daemon.core.inputs import SettleFailedEvents, Subscribe, ToolResult
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.messages import Event
from infinity_daemon.core.stages import STAGES
from infinity_daemon.core.thread import OpenCall


def why_no_more(d: Decision, call: OpenCall, result: ToolResult) -> str | None:
    """Return why this result cannot make its call a subscription, if so."""
    if result.job and not call.by_program and not children.may_spawn(d):
        return f"Threads nest at most {d.limits.thread_depth} deep, so a job made here could have no runs."
    if len(d.thread.calls_at("subscribed")) < d.limits.subscriptions:
        return None
    return f"This thread has {d.limits.subscriptions} subscriptions (limits.subscriptions). Cancel one first."


def subscribe(d: Decision, request: Subscribe) -> None:
    """Start a program's call. Its queued and failed events outlast a change of its tool or its arguments."""
    before = d.thread.calls.get(request.call)
    if before and before.stage != "unknown":
        # A model's call has no result that the program could be given, so it is made again as the program's.
        is_models = before.stage == "subscribed" and before.id not in d.thread.program_results
        if before.name == request.tool and before.given_arguments == request.arguments and not is_models:
            return
        d.record(r.CancelCall(call=before.id, tool=before.name))  # The new call starts once this has been sent.
    if d.thread.hold and d.thread.hold.why == "stopped":
        d.record(r.Released())
    d.record(r.ProgramCall(call=request.call, tool=request.tool, arguments=request.arguments))
    state = r.CallState(
        call=request.call,
        stage="deferred" if request.node else "started",
        repeatable=request.repeatable,
        durable=request.durable,
        host=d.boot_id,
        node=request.node,
    )
    d.record(state)


def take_event(d: Decision, call: OpenCall, event: Event, *, associative: bool, final: bool) -> None:
    if STAGES[call.stage].takes_result:
        d.arrive("early", event, associative=associative, final=final)
    elif call.stage == "subscribed":
        job = d.thread.jobs.get(call.id)
        if job and (job.is_named or not associative):
            _take_job_event(d, job, event, associative=associative)
        else:
            gets_thread = not associative and children.may_spawn(d)
            d.arrive("thread" if gets_thread else "event", event)
            d.lift_hold(by="event")
        if final:
            d.forget(call)


def _take_job_event(d: Decision, job: Job, event: Event, *, associative: bool) -> None:
    if associative:  # A trigger tells its own thread only of its end, and here no conversation would hear of that.
        set_trouble(d, job, "setup", event.text)
        return
    if job.trigger and job.trigger.check:
        # Its checker cannot know of an event that is still on its way, and would find the same change again.
        if event.mark == job.dealt_with or runs.is_run_open(d, job.call):
            return
        d.take_events("failed", job.call)
    d.arrive("thread", event)


def take_early_events(d: Decision, call: OpenCall) -> None:
    """Take the events that came before the result which has just made this call a subscription."""
    for early in d.take(r.queue_name("early", call.id)):
        has_ended = call.id not in d.thread.calls
        if isinstance(early.message, Event) and not has_ended:
            take_event(d, call, early.message, associative=early.associative, final=early.final)


def start_event_threads(d: Decision, *, can_inherit: bool) -> None:
    """Give waiting events their threads, as far as each subscription's own share allows.

    Unless the history is at a point from which threads `can_inherit` it, only fresh runs start.
    """
    thread = d.thread
    for call_id in d.subscriptions_in("thread"):
        job = thread.jobs.get(call_id)
        room = d.limits.event_threads - thread.event_threads_of(call_id)
        if room <= 0 or (job and not job.starts_runs):
            continue
        if not (job and job.settings.is_fresh):
            if can_inherit and thread.is_crowded and thread.hold is None:
                # Each event's thread inherits this history, and would otherwise have to summarise it for itself.
                d.record(r.SummaryWanted(wanted=True))
            if not can_inherit or thread.wants_summary:
                continue
        for event in d.take_events("thread", call_id, room):
            if job:
                runs.start_run(d, job, event)
            else:
                children.spawn(d, event.model_copy(update={"thread": children.next_child(d)}), base=thread.seq)


def settle_failed_events(d: Decision, request: SettleFailedEvents) -> None:
    for call_id in d.subscriptions_in("failed"):
        if request.call in (None, call_id):
            events = d.take_events("failed", call_id)
            if request.action == "retry":
                for event in events:
                    d.arrive("thread", event)
    if request.call is None:
        children.send_to_children(d, request)
