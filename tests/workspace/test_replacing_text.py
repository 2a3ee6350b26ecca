"""An edit matches with either kind of line end, leaves all other line ends alone, and takes linear time."""

import re

from hypothesis import given
from hypothesis import strategies as st

from infinity_daemon.workspace.text import count_places, replace_part, with_line_ends_of

PIECES = st.sampled_from(["a", "b", "\n", "\r\n"])


@given(st.lists(PIECES).map("".join), st.lists(PIECES, min_size=1, max_size=4).map("".join))
def test_it_agrees_with_a_regular_expression(text, part):
    pattern = r"\r?\n".join(re.split(r"\r?\n", part))
    expected = re.subn(pattern, with_line_ends_of(text, "x\n"), text)
    assert (replace_part(text, part, "x\n"), count_places(text, part)) == expected


async def test_a_part_that_nearly_matches_everywhere_is_quickly_found_missing(workspace):
    workspace.create({"a": "a\r\n" * 2_000_000})
    assert "old_text is not in" in await workspace("edit_file", path="a", old_text="a\n" * 100_000 + "b", new_text="")


async def test_an_edit_cannot_blow_a_file_up(workspace, folder):
    workspace.create({"a": "a" * 100_000})
    text = await workspace("edit_file", path="a", old_text="a", new_text="b" * 100_000, replace_all=True)
    assert "over 16 MiB" in text
    assert (folder / "a").stat().st_size == 100_000


async def test_a_long_rewrite_still_gets_its_diff(workspace):
    await workspace("write_file", path="a", content="".join(f"old {n}\n" for n in range(1_000)))
    result = await workspace.result("write_file", path="a", content="".join(f"new {n}\n" for n in range(1_000)))
    assert "-old 999\n+new 0\n" in result["display_as"][0]["content"]["patch"]
