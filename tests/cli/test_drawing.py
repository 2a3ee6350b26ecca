import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.follower import exit_code_for
from infinity_daemon.frontends.cli.live_view import LiveView
from infinity_daemon.frontends.cli.session_lines import thread_tree
from infinity_daemon.frontends.cli.terminal import OutputStream, clip, display_width, escape
from infinity_daemon.frontends.cli.transcript import Transcript

seeded = settings(derandomize=True, database=None, deadline=None)


def drawn(lines):
    return ["".join(part if isinstance(part, str) else part[0] for part in line) for line in lines]


def thread(id, status="waiting", *waits):
    waits = [{"kind": kind, "id": "x", "name": "tool", "until": until} for kind, until in waits]
    parent = id.rpartition(".")[0] or None
    return {"id": id, "parent": parent, "status": status, "error": None, "waits": waits, "backlogs": []}


def test_escaping_spells_out_controls_and_keeps_all_scripts():
    assert escape("a\x1b[2J\x00\r\x85\u202e\u2066b") == r"a\x1b[2J\x00\r\x85\u202e\u2066b"
    assert escape("é 世界 שלום 👩‍💻\t\r\n") == "é 世界 שלום 👩‍💻\t\n"


@seeded
@given(st.text("a世\u0301\x1b\n\t "), st.integers(0, 12))
def test_clipped_text_is_one_line_that_fits(text, width):
    assert display_width(shown := clip(text, width)) <= width
    assert "\n" not in shown


@seeded
@given(st.lists(st.text("ab \r\n", min_size=1)), st.text("ab \n"))
def test_a_reply_looks_the_same_however_it_is_cut_into_pieces(pieces, missed):
    def screen_after(deltas):
        screen = io.BytesIO()
        terminal = OutputStream(io.TextIOWrapper(screen))
        terminal.is_terminal = True
        view = LiveView(terminal, OutputStream(None))
        for text in deltas:
            view.draw(("delta", {"text": text}))
        view.draw(("message", {"role": "assistant", "text": "".join(pieces) + missed}))
        return screen.getvalue()

    assert screen_after(pieces) == screen_after([])


@pytest.mark.parametrize(
    ("waits", "expected"),
    [
        ([("subscription", 5), ("sleep", 61), ("sleep", None), ("child", None)], Exit.OK),
        ([("subscription", None), ("sleep", 60)], None),
        ([("subscription", None), ("call", 3600)], None),
        ([("child", None)], None),
        ([("call", None), ("provider", 30)], Exit.PROVIDER_DOWN),
    ],
)
def test_run_leaves_only_when_nothing_is_about_to_happen(waits, expected):
    assert exit_code_for({"status": "waiting", "threads": [thread("a", "waiting", *waits)]}, now=0) == expected


def test_the_tree_shows_each_thread_below_its_parent():
    threads = [thread("a", "idle"), thread("a.1", "running"), thread("a.1.1", "closed")]
    threads.append(thread("a.2", "waiting", ("call", None), ("call", None), ("subscription", None)))
    assert drawn(thread_tree(threads, now=0)) == [
        "a  idle",
        "├─ a.1  running",
        "│  └─ a.1.1  closed",
        "└─ a.2  waiting for tool (2), events from tool",
    ]


def test_a_result_falls_back_on_its_text_when_no_segment_can_be_drawn():
    display = [None, "text", {"type": "diff", "content": {"patch": 1}}, {"type": "image", "content": {}}]
    result = {"role": "tool", "call": "c", "text": "one\ntwo", "display": display}
    assert drawn(Transcript(80).activity_lines(result)) == ["  ← result: one (+1 line)"]
    display.append({"type": "text", "content": "for people"})
    assert drawn(Transcript(80).activity_lines(result)) == ["  ← result: for people"]
