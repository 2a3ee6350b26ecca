from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infinity_daemon import Approval, InfinityError, Permissions
from tests.tools.seeded import seeded


def allows(rule, name="run", subject=None, is_command=False):
    return Permissions([rule]).allows([name], Approval(subject, is_command))


@pytest.mark.parametrize(
    ("rule", "name", "subject", "allowed"),
    [
        ("github__*", "github__merge", None, True),
        ("github__*", "my_github__merge", None, False),
        ("write", "write_file", None, False),
        ("write_file", "write_file", "any/path", True),
        ("write_file(docs/*)", "write_file", "docs/a/b.md", True),
        ("write_file(docs/*)", "write_file", "src/docs/a.md", False),
        ("write_file(*)", "write_file", None, False),
        ("write_file (a(1).[md])", "write_file", "a(1).[md]", True),
        ("write_file(a.md)", "write_file", "a_md", False),
    ],
)
def test_a_rule_matches_whole_names_and_subjects(rule, name, subject, allowed):
    assert allows(rule, name, subject) == allowed


@pytest.mark.parametrize("more", ["; ls", " && ls", " | wc", " > out", " $(ls)", " `ls`", "\nls", " & ls", " <(ls)"])
def test_a_star_in_a_command_stands_for_arguments_and_not_for_another_command(more):
    assert allows("run(git status*)", subject="git status --short 'a b'\n", is_command=True)
    assert not allows("run(git status*)", subject=f"git status{more}", is_command=True)
    assert allows(f"run(git status{more})", subject=f"git status{more}", is_command=True)


@pytest.mark.parametrize("rule", ["", " ", "run(", "run()", "(ls)", "run(ls) x"])
def test_a_malformed_rule_is_refused_with_an_example(rule):
    with pytest.raises(InfinityError, match="is not a rule"):
        Permissions([rule])


@seeded
@given(st.text("ab.*", min_size=1, max_size=6), st.text("ab.", max_size=6).filter(lambda text: text != ".."))
def test_stars_match_as_in_a_shell(pattern, subject):
    assert allows(f"run({pattern})", subject=subject) == fnmatchcase(subject, pattern)


@pytest.mark.timeout(10)
def test_many_stars_match_quickly():
    assert not allows(f"run({'*a' * 30}b)", subject="a" * 100_000)
