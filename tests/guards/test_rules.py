"""What an allow rule lets through, with a real shell as the judge."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infinity_daemon import Approval, Permissions
from tests.model_server import Call
from tests.tools.seeded import seeded


def allows(pattern, subject, is_command=True):
    return Permissions([f"run({pattern})"]).allows(["run"], Approval(subject, is_command))


@pytest.mark.parametrize(
    ("pattern", "meant", "others"),
    [
        ("git log*", "git log -1 --grep='fix #1'", ["git log; x", "git log $(x)", "git log\nx", "git log >x"]),
        ("make*", "make -j2 CC=cc", ["make=1 other", "make+=1 other", "make/../other", 'make" "/../other']),
        ("make*", "make", ["makepkg", "make.sh", "make''pkg"]),
        ("./run*", "./run all", ["./run-other", "./run/other"]),
        ("git diff*", "git diff\t--stat", ["git difftool -x other", "git diff-tree", "git diff'tool'"]),
        ("uv run pytest*", "uv run pytest -q", ["uv run pytest-other"]),
        ("npm run test:*", "npm run test:unit", ["npm run tester"]),
        ("pytest tests/unit* -j*", "pytest tests/unit_a.py -j4", ["pytest other -j4"]),
        ("cd app && make*", "cd app && make all", ["cd app && make=1 other"]),
        ("MODE=* make", "MODE='a b' make", ["MODE=1 other make"]),
        ("git push * --dry-run", "git push origin main --dry-run", ["git push origin # --dry-run"]),
        ('git commit -m "*"', 'git commit -m "it\'s done"', ['git commit -m "a" --amend -m "b"']),
        ("cat * | grep 'a|*'", "cat x | grep 'a|b'", ["cat ' | grep 'a|other''"]),
        ("mv in/* out/", "mv in/a/b.pdf out/", ["mv in/../x out/", "mv in/a /x out/", "mv in/.''./x out/"]),
        ("cat in/*", "cat in/*.txt", ["cat in/.?/x", "cat in/.*/x", "cat in/.[.]/x", "cat in/{a,..}/x"]),
        ('cat "in/*"', 'cat "in/a b.pdf"', ['cat "in/../x"', 'cat "in/a" "/x"']),
    ],
)
def test_a_rule_allows_the_command_that_was_meant_and_no_other(pattern, meant, others):
    assert allows(pattern, meant)
    assert [other for other in others if allows(pattern, other)] == []


@settings(seeded, max_examples=60)
@given(st.lists(st.sampled_from([*" '\"#=/;&|$(`\\\n", " ", " ", "a", "=1 ", "other", " other"]), max_size=6))
def test_whatever_a_star_allows_the_shell_runs_one_program_with_the_last_word_in_place(pieces):
    if allows("tool* end", command := f"tool{''.join(pieces)} end"):
        programs = 'tool() { for last; do :; done; echo "$last"; }; other() { echo other; }\n'
        ran = subprocess.run(["/bin/sh", "-c", programs + command], capture_output=True, text=True, env={"PATH": "/-"})
        assert (ran.returncode, ran.stdout) in ((0, "end\n"), (127, ""))


def test_a_rule_for_a_folder_covers_it_and_what_is_below_it():
    notes = f"{os.path.realpath(os.path.expanduser('~'))}/notes"
    paths = [notes, f"{notes}/a/b", f"{notes}-old/a", f"{notes}/../a"]
    assert [allows("~/notes/*", path, is_command=False) for path in paths] == [True, True, False, False]


async def test_a_rule_for_a_folder_follows_no_link_or_dots_out_of_it(world, model, tmp_path):
    (shared := tmp_path.resolve() / "shared").mkdir()
    (shared / "open").write_text("for all")
    (tmp_path / "private").write_text("for nobody")
    (shared / "link").symlink_to(tmp_path / "private")
    world.configure(f'[permissions]\nallow = ["read_file({shared}/*)"]', bundled=True)
    model.queue(*(Call("read_file", path=f"{shared}/{name}") for name in ("link", "../private", "open")))
    session = await world.session("read")
    for _ in range(2):
        assert "/private is outside" in (await session.answer(2))["text"]
    assert "for nobody" not in (await model.sees("for all")).text
