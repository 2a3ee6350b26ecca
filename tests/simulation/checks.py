"""The promises, held against the logs once the faults have ended and the world has come to rest."""

from collections import Counter, defaultdict
from itertools import zip_longest
from math import inf
from typing import get_args

from infinity_daemon.core import records as r
from infinity_daemon.core.ids import lineage, parent_of, session_of
from infinity_daemon.core.messages import Assistant, Event, Result, User
from infinity_daemon.core.thread import Thread
from infinity_daemon.system.local import scheduler
from infinity_daemon.system.threads import entries_of
from tests.simulation.model import KEY_REFUSED, REFUSAL, REJECTED, TAG, is_poison
from tests.simulation.world import START, YEAR

SLACK_SECONDS = 60
"""What slow storage and retries may add to anything."""


def real_time(at):
    """The time, less the year by which the clock may have been ahead."""
    return at - YEAR if at > START + YEAR else at


class Log:
    """One thread's commits, folded from the start."""

    def __init__(self, id, commits):
        self.id, self.commits, self.thread = id, commits, Thread(id)
        self.by_kind = defaultdict(list)
        for commit in commits:
            self.thread.replay(commit)
            for seq, record in commit.numbered():
                self.by_kind[type(record)].append((seq, real_time(commit.at), record))
        self.taken = {id: real_time(commit.at) for commit in commits for id in commit.inputs}
        self.halts = [at for _, at, held in self.by_kind[r.Held] if held.why in ("stopped", "closing")]
        self.cancelled = {record.call: at for _, at, record in reversed(self.by_kind[r.CancelCall])}
        self.disowned = {child.id: at for _, at, child in self.by_kind[r.Child] if child.cancelled}
        self.opened = {call.id: at for _, at, reply in self.by_kind[Assistant] for call in reply.calls}
        queued = [queued.message.text for queue in self.thread.queues.values() for queued in queue.values()]
        self.queued = {tag for text in queued for tag in TAG.findall(text)}

    def all(self, kind):
        return [record for _, _, record in self.by_kind[kind]]

    def gave_up(self, call):
        """Whether the thread has stopped listening to that call."""
        if call not in self.opened:  # A named job keeps its events, whatever happens to its call.
            return False
        return call in self.cancelled or any(at >= self.opened[call] for at in self.halts)


def _is_kept_as_summary(sent, target):
    """Whether this is a run's report for which no conversation waits, and the job's record of the run has it."""
    content = sent.content
    sender = content.child if content.kind == "ended" else content.sender
    links = [child for child in target.all(r.Child) if child.id == sender and child.run]
    if not links:
        return False
    job = target.thread.jobs.get(links[0].call)
    is_named = job is not None and job.is_named
    if content.kind != "ended":
        return is_named and any(link.run.report == content.text for link in links)
    summaries = [run.summary for run in target.all(r.RunEnded) if run.thread == sender]
    return (is_named or content.stopped) and summaries == [content.report]


class Audit:
    def __init__(self, world, plan, logs):
        self.plan = plan
        self.clock_was_ahead = world.counts["fault: clock ahead"] > 0
        self.world, self.facts, self.require, self.logs = world, world.facts, world.require, logs
        self.heard = defaultdict(list)
        """Where each tag has entered a history: the thread, the record's number and its time."""
        for log in logs.values():
            for seq, at, message in (*log.by_kind[User], *log.by_kind[Result], *log.by_kind[Event]):
                for tag in TAG.findall(message.text):
                    self.heard[tag].append((log.id, seq, at))

    def run(self):
        for tag, places in self.heard.items():
            lasting = [place for place in places if not self._has_failed(place[0])]
            self.require(len(lasting) <= 1, "an input takes effect once", tag, places)
        events = [event for log in self.logs.values() if not self._has_failed(log.id) for event in log.all(Event)]
        due = Counter((event.call, event.text[:60]) for event in events if "schedule is due" in event.text)
        self.require(set(due.values()) <= {1} or self.clock_was_ahead, "a schedule runs once for each time", due)
        for id, entries in self.facts.followed.items():
            if log := self.logs.get(id):
                stored = [entry for commit in log.commits for entry in entries_of(commit)]
                differing = [pair for pair in zip_longest(entries, stored) if pair[0] != pair[1]]
                self.require(not differing, "a reader gets each stored message once", id, differing[:1])
        self.inputs()
        self.runs()
        for log in self.logs.values():
            twice = [id for id, n in Counter(id for c in log.commits for id in c.inputs).items() if n > 1]
            self.require(not twice, "an input takes effect once", log.id, twice)
            for check in (self.calls, self.children, self.replies, self.events, self.not_stuck, self.punctual):
                check(log)

    def _has_failed(self, thread_id):
        """Whether it is an event's thread that has failed, so that its event may be run again."""
        thread = self.logs[thread_id].thread
        return thread.handles_event and thread.is_closed and thread.hold.error

    def events(self, log):
        """An acknowledged event is handled, or is kept and notified. A schedule has one run at a time."""
        kept = {queued.message.thread for queued in log.all(r.Queued) if queued.lane == "failed"}
        told = {notice.id.split()[0] for id, notice in self.facts.notices if id == log.id and notice.about == "failed"}
        links = {child.id: child for child in log.all(r.Child)}
        for ending in log.all(r.ChildEnded):
            link = links[ending.id]
            if link.for_event and not link.cancelled and self._has_failed(ending.id):
                self.require(ending.id in kept, "a failed event is kept", ending.id)
                is_incident = link.run is not None  # `JobAudit` sees that those are told.
                self.require(link.call in told or is_incident, "a failed event is notified", ending.id)
                self.require(
                    KEY_REFUSED not in ending.error or self._was_written_to(ending.id), "a refusal is outlasted"
                )
        schedules = {state.call for state in log.all(r.CallState) if state.schedule}
        thread = Thread(log.id)
        for commit in log.commits if schedules else ():
            thread.replay(commit)
            self.require(max(map(thread.event_threads_of, schedules)) <= 1, "a schedule has one run at a time", log.id)

    def _is_for_an_event(self, thread_id):
        return any(self.logs[id].thread.handles_event for id in lineage(thread_id))

    def _was_written_to(self, thread_id):
        return bool(self.logs[thread_id].all(User))

    def inputs(self):
        places, settings = {}, {}
        for message, at in self.facts.acknowledged:
            content, log = message.content, self.logs.get(message.thread_id)
            self.require(log, "acknowledged means stored", message.id, "has no thread")
            if log is None or (self.world.transport and log.thread.is_closed and message.id not in log.taken):
                continue
            order = None
            match content.kind:
                case "user_message" if at is None:
                    tag, order, excused = TAG.search(content.text)[0], (log.id,), False
                case "user_message":
                    tag, excused = (
                        TAG.search(content.text)[0],
                        any(h >= log.taken.get(message.id, inf) for h in log.halts),
                    )
                    on_time = all(p[2] >= at for p in self.heard.get(tag, ()))
                    self.require(on_time or self.clock_was_ahead, "no timer is early", tag)
                case "call_result" | "call_event":
                    tag = TAG.search(content.result.text)[0]
                    excused = log.gave_up(content.call)
                    order = (content.call, content.associative) if content.kind == "call_event" else None
                case "stop" | "interrupt" | "compact" | "answer" | "cancel":
                    refusable = self.world.transport and content.kind in ("answer", "cancel")
                    self.require(message.id in log.taken or refusable, "acknowledged means stored", message)
                    continue
                case "set_metadata":
                    settings[log.id] = content.values
                    continue
                case _:
                    continue
            kept = tag in self.heard or tag in log.queued
            self.require(kept or excused, "an acknowledged input takes effect", log.id, tag)
            if order and tag in self.heard:
                thread_id, seq, _ = self.heard[tag][0]
                place = [int(n) for n in thread_id.split(".")[1:]], seq
                self.require(places.get(order, place) <= place, "inputs take effect in order", log.id, tag)
                places[order] = place
        for id, values in settings.items():
            self.require(self.logs[id].thread.metadata == values, "inputs take effect in order", id, values)

    def runs(self):
        for thread_id, call, tool, at in self.facts.runs:
            log = self.logs.get(thread_id)
            self.require(log and call in log.opened, "a call is stored before it runs", call)
            if not log:
                continue
            self._must_be_wanted(log, call, at)
            if tool.destructive:
                self.require(self._approved(log, call, tool, at), "no call runs without its approval", call)
        for thread_id, call, process, at in self.facts.returned:
            if not self.world.transport:  # In step mode, a stop waits for the step that it follows.
                self._must_be_wanted(self.logs[thread_id], call, at)
            kept = f"<result:{call}>" in self.heard or f"<result:{call}>" in self.logs[thread_id].queued
            lost = process is not self.world.process or self.world.transport
            self.require(kept or lost or self.logs[thread_id].gave_up(call), "a result reaches its thread", call)

    def _must_be_wanted(self, log, call, at):
        ends = [log.cancelled.get(call), *(self.logs[parent_of(id)].disowned.get(id) for id in lineage(log.id)[1:])]
        allowed = all(at < max(end, self._last_trouble(at)) + SLACK_SECONDS for end in ends if end)
        self.require(allowed, "no work goes on once it is cancelled", log.id, call)

    def _last_trouble(self, before):
        troubles = ("process: started", "disk: no space")
        return max(at for at, what, _ in self.world.trace if what in troubles and at <= before)

    def _approved(self, log, call, tool, at):
        """By the answer to its own prompt, or if it had none by then, by one that allowed the tool for the session."""
        given = {
            message.content.prompt: self.facts.answers[message.content.prompt]
            for message, _ in self.facts.acknowledged
            if message.content.kind == "answer" and self.logs[message.thread_id].taken.get(message.id, inf) <= at
        }
        if own := [
            given[state.prompt] for state in log.all(r.CallState) if state.call == call and state.prompt in given
        ]:
            return own[0] in (0, 1)
        session = [other for other in self.logs.values() if session_of(other.id) == session_of(log.id)]
        states = (state for other in session for state in other.all(r.CallState))
        return any(state.grant == tool.name and given.get(state.prompt) == 1 for state in states)

    def calls(self, log):
        results = Counter(result.call for result in log.all(Result))
        waiting = {call.id for call in log.thread.unanswered}
        for call in log.opened:
            self.require(results[call] == (call not in waiting), "a call has one result", call, results[call])
        ended = {result.call: at for _, at, result in log.by_kind[Result] if "sleep is over" in result.text}
        for _, at, state in log.by_kind[r.CallState]:
            if state.stage == "asleep" and state.call in ended and not self.clock_was_ahead:
                self.require(ended[state.call] >= state.due, "no timer is early", state.call)
            if state.stage == "unknown" and not self.world.transport and state.call not in self.facts.unconfirmed:
                crashed = any(log.opened[state.call] - SLACK_SECONDS <= death <= at for death in self.facts.deaths)
                self.require(crashed, "an outcome is unknown only after a crash", state.call)
            if (selected := self.facts.chosen.get(state.call)) is not None and state.prompt in self.facts.answers:
                self.require(self.facts.answers[state.prompt] == selected, "a choice has one answer", state.call)

    def children(self, log):
        endings = Counter(ending.id for ending in log.all(r.ChildEnded))
        for id in dict.fromkeys(child.id for child in log.all(r.Child)):
            child = self.logs.get(id)
            self.require(child, "a spawned child starts", id)
            closed = bool(child and child.thread.is_closed)
            self.require(endings[id] == closed, "a child's ending reaches its parent once", id, endings[id])
            self.require(closed or id not in log.disowned, "a cancelled child ends", id)
        for sent in (item.message for item in log.all(r.Deliver)):
            text = getattr(sent.content, "text", None) or getattr(sent.content, "report", None)
            if sent.content.kind == "update_notes":  # Its sender waits for a result, and would be stuck.
                continue
            if text and (target := self.logs.get(sent.thread_id)):
                excused = log.id in target.disowned or target.thread.is_closed
                excused = excused or (sent.content.kind == "ended" and self._has_failed(log.id))  # Its event is kept.
                waiting = [queued.message for queue in target.thread.queues.values() for queued in queue.values()]
                told = any(getattr(event, "text", None) == text for event in [*target.all(Event), *waiting])
                told = told or _is_kept_as_summary(sent, target)
                self.require(told or excused, "what a thread sends arrives", sent.id, text)

    def replies(self, log):
        """Whatever came before a reply was shown to a model, if only for a summary."""
        last = max((seq for seq, _, _ in log.by_kind[Assistant]), default=0)
        set_aside = {seq for record in log.all(r.SetAside) for seq in record.messages}
        for seq, _, message in (*log.by_kind[User], *log.by_kind[Result], *log.by_kind[Event]):
            for tag in TAG.findall(message.text) if seq < last and seq not in set_aside else ():
                self.require((log.id, tag) in self.facts.shown, "the model is shown every input", log.id, tag)
        if not self.world.transport:
            for _, at, _ in log.by_kind[Assistant]:
                self._must_be_wanted(log, None, at)
        for held in log.all(r.Held):
            if held.why == "failed" or (held.reason or "").startswith("The thread failed"):
                caused = REFUSAL in held.reason or KEY_REFUSED in held.reason or "times in a row" in held.reason
                # An event cannot be handled without its own payload. All else that is rejected can be left out.
                has_poisoned_event = any(is_poison(self.plan, tag) for tag in TAG.findall(log.thread.opening))
                caused |= REJECTED in held.reason and has_poisoned_event
                caused |= "no progress" in held.reason and len(self.facts.deaths) >= 10
                caused |= "limits.rounds_per_turn" in held.reason and self._is_for_an_event(log.id)
                self.require(caused, "no input ruins a thread", log.id, held.reason)
        usage = sum(record.usage.input_tokens for kind in get_args(r.Charged) for record in log.all(kind))
        usage += sum(ending.spend.usage.input_tokens for ending in log.all(r.ChildEnded))
        self.require(log.thread.spend.usage.input_tokens == usage, "usage is counted once", log.id)

    def not_stuck(self, log):
        thread, world = log.thread, self.world
        why = thread.hold and thread.hold.why
        streams = {call for id, call, process in self.facts.streams if id == log.id and process is world.process}
        hosted = {call.id for call in thread.calls_at("subscribed") if not call.state.durable}
        asking = [call for call in thread.calls.values() if call.state.prompt]
        waiting = [(next(iter(queue.values())), name) for name, queue in thread.queues.items()]
        share = self.plan.limits.get("event_threads", 8)
        paused = {job.call for job in thread.jobs.values() if not job.starts_runs}
        unhandled = {queued.message.call for queued, _ in waiting if queued.lane == "thread"} - paused
        starved = [call for call in unhandled if thread.event_threads_of(call) < share]
        schedules = [call for call in thread.calls.values() if call.state.schedule and call.id not in paused]
        held_up = why in ("paused", "parked", "failed") or (thread.will_close and asking)
        # The index's audit walks only open threads. All that such a child still owes is a repeat, or a courtesy.
        was_cleaned = world.counts["fault: index cleaned"]
        has_told_parent = thread.is_closed and log.id not in self.logs[parent_of(log.id)].thread.children
        problems = {
            "owes a round": thread.needs_model,
            "owes a send": thread.outbox and not (was_cleaned and has_told_parent),
            "missed its deadline": (thread.alarm.at or inf) < world.loop.now - SLACK_SECONDS,
            "waits for a call": [c.id for c in thread.calls.values() if c.is_running and not c.state.prompt],
            "has a stream and no subscription, or the reverse": streams ^ hosted,
            "has a prompt that was answered": [c.id for c in asking if self._answered(c.state.prompt)],
            "leaves a message unread": "user" in thread.queues and not thread.will_close and why != "parked",
            "leaves an event unread": "event" in thread.queues and not held_up,
            "leaves an event unhandled": starved
            and why != "paused"
            and not (thread.will_close or thread.wants_summary),
            "has a schedule that does not run": [
                call.id
                for call in schedules
                if call.state.due < world.loop.now - SLACK_SECONDS
                and not thread.event_threads_of(call.id)
                and not held_up
            ],
            "has a deadline from a wrong clock": (thread.alarm.at or 0) > START + YEAR
            and thread.updated > START + YEAR,
            "has an event that waits for nothing": any(
                q.lane == "early" and q.message.call not in thread.calls for q, _ in waiting
            ),
            "does not finish closing": why == "closing" or (thread.will_close and not why and not asking),
            "is closed with work open": why in ("closed", "stopped") and (thread.calls or thread.children),
            "is a child with nothing to wait for": (
                thread.is_child and not (why or thread.calls or thread.children or thread.timers or thread.queues)
            ),
        }
        for problem, found in problems.items():
            self.require(not found, f"no thread is stuck: it {problem}", log.id, found)

    def _answered(self, prompt):
        return any(getattr(message.content, "prompt", None) == prompt for message, _ in self.facts.acknowledged)

    def punctual(self, log):
        """A deadline that was lost must not pass for kept because something else woke the thread later."""
        due, since = None, 0
        for commit in log.commits:
            if due is not None and not self.world.transport:
                late = real_time(commit.at) - max(due, since, self.world.calm_since)
                # With room for one woken thread, each waits for the rounds of those before it.
                self.require(
                    late < SLACK_SECONDS * (10 if scheduler.WOKEN_AT_ONCE == 1 else 1),
                    "a deadline is kept",
                    log.id,
                    f"{late:.0f} s late",
                )
            since = real_time(commit.at)
            for record in commit.records:
                due = record.at if isinstance(record, r.Alarm) else due
