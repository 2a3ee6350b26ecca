import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infinity_daemon.frontends.cli.chat import markdown_stream
from infinity_daemon.frontends.cli.chat.conversation import Conversation
from infinity_daemon.frontends.cli.chat.markdown import render
from infinity_daemon.frontends.cli.chat.scrollback import Scrollback
from infinity_daemon.frontends.cli.terminal import display_width

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)
BLOCKS = [
    "# Title",
    "Some **bold** words\nand `code`.",
    "- one\n- two\n  - deep\n\n\n- three",
    "1. one\n\n   more\n2. two",
    "```python\nx = 1\n\ny = 2\n```",
    "> quoted\n> text",
    "| a | b |\n|---|---|\n| 1 | 2 |",
    "---",
]


def plain(lines):
    return ["".join(text for text, _ in line) for line in lines]


def streamed(text, size, width=60):
    reply, lines = markdown_stream.MarkdownStream(), []
    for start in range(0, len(text), size):
        reply.add(text[start : start + size])
        lines += reply.take_final_lines(width)
    return plain([*lines, *reply.preview(width)])


@seeded
@given(st.lists(st.sampled_from(BLOCKS), max_size=5), st.integers(1, 40))
def test_a_reply_looks_the_same_streamed_as_whole(blocks, size):
    text = "\n\n".join(blocks)
    whole = [line for line in plain(render(text, 60)) if line]
    assert [line for line in streamed(text, size) if line] == whole
    assert streamed(text, size) == streamed(text, len(text) + 1)


LONG_REPLIES = {
    "paragraphs": lambda words: "\n\n".join(words),
    "one line": " ".join,
    "one paragraph": "\n".join,
    "code": lambda words: "```python\n" + "\n".join(words) + "\n```",
    "a line of code": lambda words: "```\n" + " ".join(words) + "\n```",
    "list": lambda words: "- " + "\n- ".join(words),
    "quote": lambda words: "> " + "\n> ".join(words),
    "table": lambda words: "| head |\n|---|\n" + "".join(f"| {word} |\n" for word in words),
}


@pytest.mark.parametrize("shape", LONG_REPLIES)
def test_a_long_reply_is_drawn_whole_with_bounded_work_for_each_piece(shape, monkeypatch):
    words = [f"w{number:04}{'x' * 20}" for number in range(1200)]
    sizes, parse = [], markdown_stream.PARSER.parse
    monkeypatch.setattr(markdown_stream.PARSER, "parse", lambda text: sizes.append(len(text)) or parse(text))
    shown = "\n".join(streamed(LONG_REPLIES[shape](words), 500))
    assert re.findall(r"w\d+x+", shown) == words
    assert "`" not in shown
    assert "|" not in shown
    assert max(sizes) <= markdown_stream.LONGEST_BLOCK_SIZE + 500


def test_long_code_has_no_seams():
    code = [f"x{number} = 1" if number % 7 else "" for number in range(1, 400)][:-1]
    shown = streamed("```python\n" + "\n".join(code) + "\n```\nAfter.", 100)
    assert shown == [*(line and f"  {line}" for line in code), "", "After."]


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("[safe.example](http://other.example/x)", "safe.example (http://other.example/x)"),
        ("![logo](http://other.example/x.png)", "!logo (http://other.example/x.png)"),
        ("[ref]: http://other.example", "[ref]: http://other.example"),
        ("<!-- psst --> List<int>", "<!-- psst --> List<int>"),
        ("[red]x[/red] :smile:", "[red]x[/red] :smile:"),
        ("\x1b]8;;u\x07 \r &#x202e;", r"\x1b]8;;u\x07 \r \u202e"),
        (">" * 40 + " deep", ">" * 40 + " deep"),
    ],
)
def test_markdown_hides_nothing_and_commands_nothing(source, shown):
    assert streamed(source, 3) == [shown]


@pytest.mark.parametrize("width", [12, 30, 80])
def test_a_wide_table_fits_and_loses_nothing(width):
    shown = plain(render("|a|b|c|d|e|\n|-|-|-|-|-|\n" + f"|{'世' * 30}" * 5, width))
    assert max(map(display_width, shown)) <= width
    assert "".join(shown).count("世") == 150


@pytest.mark.parametrize(
    ("again", "shown"),
    [
        ("one\n\ntwo three", "one\n\ntwo three\n"),
        ("one\n\nfour", "one\n\ntwo\n\nThat reply was cut off, and does not count.\n\none\n\nfour\n"),
        ("one", "one\n\ntwo\n\nThat reply was cut off, and does not count.\n\none\n"),
    ],
)
@pytest.mark.parametrize("streams_again", [True, False])
def test_a_reply_that_comes_again_after_a_lost_connection_is_not_repeated(again, shown, streams_again):
    scrollback = Scrollback()
    scrollback.has_color = False
    conversation = Conversation(scrollback)
    deltas = [("delta", {"text": letter}) for letter in again if streams_again]
    stored = ("message", {"seq": 2, "role": "assistant", "text": again})
    for event in (("delta", {"text": "one\n\ntwo"}), ("disconnected", {}), *deltas, stored):
        conversation.draw(event)
        conversation.preview()
    assert "".join(scrollback.held) == shown
