"""Whatever calls and results a log holds, the request that is made of it is valid."""

from hypothesis import given
from hypothesis import strategies as st

from infinity_daemon import Call, Usage
from infinity_daemon.core.compaction import choose_cut
from infinity_daemon.core.context import Context
from infinity_daemon.core.messages import Assistant, Event, Result, Summary, User
from infinity_daemon.core.thread import Thread
from tests.system.world import check_messages, plain
from tests.tools.seeded import seeded

steps = st.tuples(
    st.sampled_from(["user", "reply", "result", "result", "event", "summary"]),
    st.sampled_from(["", " \n", "text", "long " * 100]),
    st.integers(0, 3),
)


def fold(records, start=0):
    context = Context()
    for seq, record in enumerate(records, 1):
        if seq >= start:
            context.apply(seq, 0, record)
    return context


@st.composite
def logs(draw):
    """Results may be missing, repeated or for no call. Summaries cut where the system would."""
    records, reply = [User(text="Go.", at=0)], 0
    for seq, (kind, text, n) in enumerate(draw(st.lists(steps, max_size=14)), 2):
        made = {"text": text, "model": "m", "usage": Usage()}
        if kind == "reply":
            calls, reply = [Call(id=f"c{seq}_{k}", name="t", arguments={}) for k in range(n)], seq
            records.append(Assistant(calls=calls, turn=0, **made))
        elif kind == "result":
            records.append(Result(call=f"c{reply}_{n}", text=text))
        elif kind == "event":
            records.append(Event(source="subscription", call="c", tool="t", text=text, at=0))
        elif kind == "summary" and (cut := choose_cut(fold(records), Thread("s"), 10 * 4**n, least_tokens=1)):
            records.append(Summary(keep_from=cut.keep_from, **made))
        else:
            records.append(User(text=text, at=0))
    return [*records, User(text="And now?", at=0)]


@seeded
@given(logs())
def test_no_log_yields_an_invalid_request(records):
    check_messages(fold(records).for_request())


@seeded
@given(logs())
def test_a_thread_that_is_loaded_from_its_last_cut_makes_the_same_request(records):
    start = max((record.keep_from for record in records if isinstance(record, Summary)), default=0)
    assert plain(fold(records, start).for_request()) == plain(fold(records).for_request())


@seeded
@given(logs(), st.integers(1, 16))
def test_a_fork_is_the_context_as_it_was(records, base):
    if twin := fold(records).fork(base):
        assert plain(twin.for_request()) == plain(fold(records[:base]).for_request())
